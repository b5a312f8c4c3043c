"""A line in the server's log for each turn of a job, so that an operator can follow one by its id."""

import logging
from functools import partial
from typing import Any

from django.db import transaction

from agents import journal
from scheduler.jobs.models import Job

log = logging.getLogger(__name__)


def log_turn(job: Job, state: str, reason: str, message: str, **ids: Any) -> None:
    """It is written after the commit, so the log tells of nothing that was rolled back."""
    if log.isEnabledFor(logging.INFO):
        fields = {**journal.ids.get(), "job_id": job.pk, "state": state, "reason": reason, **ids}
        transaction.on_commit(partial(log.info, "%s", message, extra=fields))
