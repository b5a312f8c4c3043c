import gc
import logging
import time
from collections.abc import Callable
from typing import Any

from celery.signals import task_prerun, worker_ready
from django.contrib.sessions.backends.db import SessionStore
from django.db import close_old_connections

from billing.reports.summing import sum_new_charges
from marketplace.quoting.keeping import thin_unordered_quotes
from portal.config.celery import app
from portal.idempotency import forget_old_replies
from portal.identity.passwords import forget_old_tries
from portal.identity.terminal_logins import forget_old_logins
from portal.sign_on.standing import lapse_unconfirmed
from portal.workers import outbox
from portal.workers.pace import TickPace
from portal.workers.retention import start_retention
from portal.workers.scaling import start_scaling
from portal.workers.volumes import start_visits
from projects.notices.services import forget_old_notices
from projects.review.services import remind_of_reviews
from projects.sql.statistics import analyse_outgrown_tables
from projects.trail.chain import link_new_records
from projects.trail.refusals import summarise_refusals
from projects.webhooks.outbox import forget_old_deliveries
from scheduler import nudges
from scheduler.alerts import watching
from scheduler.budgets import alerts
from scheduler.control import accounting, health, power, reservations
from scheduler.control.metering import meter_running_jobs
from scheduler.control.spending import stop_jobs_past_ceilings
from scheduler.control.tick import tick
from scheduler.costs.unpriced import flag_gaps_in_rates
from scheduler.gateway import notebooks
from scheduler.idle.savings import count_savings
from scheduler.idle.watching import watch_idle_gpus
from scheduler.inventory import broker
from scheduler.jobs.log_merging import merge_small_chunks
from scheduler.jobs.logs import archive_logs
from scheduler.jobs.uploads import delete_unused_uploads
from scheduler.scaling.decisions import forget_old_decisions
from scheduler.serving.tidying import tidy_services
from scheduler.telemetry import sampling

log = logging.getLogger(__name__)

_pace = TickPace()


@worker_ready.connect
def _spare_the_collector(**_: Any) -> None:
    gc.freeze()
    gc.set_threshold(5_000)


@task_prerun.connect
def _check_connection(**_: Any) -> None:
    close_old_connections()


def _each(*steps: Callable[[], object]) -> None:
    """A step that keeps failing must not starve the later ones. The chore still fails, with the first error."""
    first: Exception | None = None
    for step in steps:
        try:
            step()
        except Exception as error:
            if first:
                log.exception("A further step of the chore failed")
            first = first or error
    if first:
        raise first


@app.task(name=nudges.TICK_TASK)
def run_tick() -> None:
    time.sleep(_pace.wait_s(time.monotonic()))
    began, cpu_s = time.monotonic(), time.thread_time()
    nudges.tick_begins()
    if not tick():
        nudges.ask_for_tick()  # The tick under way may have read the queue before the change that asked for this one.
    _pace.note_tick(began, time.monotonic(), time.thread_time() - cpu_s)


@app.task(name="chores.meter")
def meter() -> None:
    meter_running_jobs()
    health.note_working(health.METERING)


@app.task(name="chores.sum_charges")
def sum_charges() -> None:
    sum_new_charges()


@app.task(name="chores.sample_power")
def sample_power() -> None:
    power.sample_power()


@app.task(name="chores.keep_history")
def keep_history() -> None:
    sampling.keep_history()


@app.task(name="chores.keep_accounts")
def keep_accounts() -> None:
    accounting.keep_accounts()
    flag_gaps_in_rates()
    health.note_working(health.ACCOUNTING)


@app.task(name="chores.restore_broker_users")
def restore_broker_users() -> None:
    broker.restore_users()


@app.task(name="chores.mend_reservations")
def mend_reservations() -> None:
    reservations.mend_reservations()


@app.task(name="chores.send_webhooks")
def send_webhooks() -> None:
    outbox.start_webhooks()


@app.task(name="chores.send_mail")
def send_mail() -> None:
    outbox.start_mail()


@app.task(name="chores.check_sign_ons")
def check_sign_ons() -> None:
    _each(outbox.start_sign_on_checks, lapse_unconfirmed)


@app.task(name="chores.watch_budgets")
def watch_budgets() -> None:
    _each(alerts.warn_at_thresholds, alerts.tell_owners_of_unfunded_jobs, stop_jobs_past_ceilings)


@app.task(name="chores.forecast_budgets")
def forecast_budgets() -> None:
    alerts.warn_of_overruns()


@app.task(name="chores.stop_idle_notebooks")
def stop_idle_notebooks() -> None:
    notebooks.stop_idle_notebooks()


@app.task(name="chores.visit_volumes")
def visit_volumes() -> None:
    start_visits()


@app.task(name="chores.scale")
def scale() -> None:
    start_scaling()


@app.task(name="chores.watch_idle")
def watch_idle() -> None:
    watch_idle_gpus()


@app.task(name="chores.count_won_back")
def count_won_back() -> None:
    count_savings()


@app.task(name="chores.check_alerts")
def check_alerts() -> None:
    if watching.watch(watching.QUICK):
        health.note_working(health.ALERTS)


@app.task(name="chores.check_slow_alerts")
def check_slow_alerts() -> None:
    watching.watch(watching.SLOW)


@app.task(name="chores.link_audit")
def link_audit() -> None:
    link_new_records()


@app.task(name="chores.analyse")
def analyse() -> None:
    analyse_outgrown_tables()


@app.task(name="chores.remind_of_reviews")
def remind_of_access_reviews() -> None:
    remind_of_reviews()


@app.task(name="chores.apply_retention")
def apply_retention() -> None:
    start_retention()


@app.task(name="chores.tidy")
def tidy() -> None:
    _each(
        archive_logs,
        merge_small_chunks,
        tidy_services,
        delete_unused_uploads,
        forget_old_replies,
        forget_old_tries,
        forget_old_logins,
        thin_unordered_quotes,
        forget_old_deliveries,
        forget_old_notices,
        forget_old_decisions,
        summarise_refusals,
        watching.forget_old_alerts,
        SessionStore.clear_expired,
    )
