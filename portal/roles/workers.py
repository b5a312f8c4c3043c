"""The roles that listen on no port."""

import os
from contextlib import suppress
from pathlib import Path

from portal.roles.database import wait_for_tables
from portal.roles.membership import join

_NICENESS = 10
_WORKER = ["worker", "--without-mingle", "--without-gossip", "--without-heartbeat"]


def scheduler() -> None:
    _celery("scheduler", *_WORKER, "--hostname=scheduler@%h", "--queues=scheduler", "--pool=solo")


def chores() -> None:
    _celery("chores", *_WORKER, "--hostname=chores@%h", "--queues=chores", "--pool=threads", "--concurrency=4")


def beat() -> None:
    _celery("beat", "beat")


def forecasts() -> None:
    from marketplace.quoting.worker import Worker  # Each role loads only its own code.

    wait_for_tables()
    join("forecasts")
    _give_way()
    Worker().run()


def _celery(role: str, *arguments: str) -> None:
    from portal.config.celery import app

    wait_for_tables()
    os.environ["CELERY_SKIP_CHECKS"] = "1"  # Django's checks load every view, and migrating has run them.
    app.loader.import_default_modules()  # Now, so that a standby takes over at once.
    join(role)
    app.start(["--quiet", *arguments])


def _give_way() -> None:
    """On a busy machine, requests, the tick and metering go first."""
    os.nice(_NICENESS - min(os.nice(0), _NICENESS))
    # Linux may share the cores out among sessions first, and a process's niceness then counts only within its own.
    if os.getsid(0) == os.getpid():
        with suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(_NICENESS))
