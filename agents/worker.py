"""The agent's Celery worker. Its one task wakes the sync loop, so the agent works without it, only later."""

import logging
import time
from collections.abc import Callable

from celery import Celery

from agents.protocol import SYNC_TASK, Credentials
from agents.trust import broker_tls

log = logging.getLogger(__name__)

RESTART_AFTER_S = 3


def make_app(credentials: Credentials, wake: Callable[[str], None]) -> Celery:
    app = Celery("gpuyard-agent", set_as_current=False, fixups=[])
    app.conf.update(
        # Unlike `broker_url`, these two do not yield to a CELERY_BROKER_URL meant for another program.
        broker_read_url=credentials.broker_url,
        broker_write_url=credentials.broker_url,
        broker_use_ssl=broker_tls(credentials),
        broker_transport_options={
            "global_keyprefix": credentials.key_prefix,
            "socket_connect_timeout": 5,
            "socket_timeout": 15,
            "socket_keepalive": True,
        },
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
        accept_content=["json"],
        task_default_queue=credentials.queue,
        task_ignore_result=True,
        worker_enable_remote_control=False,
        worker_disable_rate_limits=True,
        worker_prefetch_multiplier=0,
    )

    @app.task(name=SYNC_TASK, shared=False)
    def sync(node: str) -> None:
        wake(node)

    return app


def consume_forever(credentials: Credentials, wake: Callable[[str], None]) -> None:
    while True:
        try:
            app = make_app(credentials, wake)
            app.set_current()
            app.WorkController(
                hostname=f"agent@{credentials.name}",
                pool_cls="solo",
                concurrency=1,
                without_mingle=True,
                without_gossip=True,
                without_heartbeat=True,
            ).start()
        except (Exception, SystemExit) as error:
            log.warning("The Celery worker stopped, so syncs go by the timer until it is back: %r", error)
        time.sleep(RESTART_AFTER_S)
