"""The server's Celery app. Every task is short, and safe to lose or repeat, since PostgreSQL holds the work."""

import os

from celery import Celery
from celery.signals import beat_init, celeryd_init, setup_logging
from django.conf import settings

from portal.safety.verdict import require_safety

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.config.settings")

_EVERY_S = {
    "scheduler.tick": 1,
    "chores.meter": 5,
    "chores.visit_volumes": 2,
    "chores.keep_accounts": 30,
    "chores.sum_charges": 10,
    "chores.sample_power": 60,
    "chores.keep_history": 5,
    "chores.restore_broker_users": 5,
    "chores.mend_reservations": 30,
    "chores.send_webhooks": 2,
    "chores.send_mail": 60,
    "chores.watch_budgets": 10,
    "chores.forecast_budgets": 60,
    "chores.stop_idle_notebooks": 15,
    "chores.check_sign_ons": 10,
    "chores.scale": 5,
    "chores.watch_idle": 15,
    "chores.count_won_back": 60,
    "chores.check_alerts": 5,
    "chores.check_slow_alerts": 120,
    "chores.link_audit": 5,
    "chores.analyse": 5,
    "chores.remind_of_reviews": 3600,
    "chores.tidy": 60,
    "chores.apply_retention": 600,
}

# A message expires by the clock of beat, and is judged by that of a worker, which may be on another machine.
_CLOCKS_DIFFER_S = 10

celeryd_init.connect(require_safety)
beat_init.connect(require_safety)
# With any receiver, Celery leaves the log as the settings have made it.
setup_logging.connect(lambda **_: None, weak=False)

app = Celery(
    "gpuyard",
    task_cls="portal.workers.alone:ChoresRunAlone",
    include=["portal.workers.task_ids", "portal.workers.tasks"],
)
app.conf.update(
    broker_url=settings.REDIS_URL,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_transport_options={"socket_timeout": 15, "socket_connect_timeout": 5},
    task_routes={"scheduler.*": {"queue": "scheduler"}, "chores.*": {"queue": "chores"}},
    task_ignore_result=True,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    # Without it, Celery closes the database connection around every task, and each tick opens a new one.
    CELERY_DB_REUSE_MAX=10_000,
    # The schedule is fixed, so beat keeps no file that a crash could spoil.
    beat_scheduler="celery.beat:Scheduler",
    beat_schedule={
        task: {"task": task, "schedule": every_s, "options": {"expires": 2 * every_s + _CLOCKS_DIFFER_S}}
        for task, every_s in _EVERY_S.items()
    },
)
