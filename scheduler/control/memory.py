"""What the scheduler carries from one pass to the next. It is in the database, so a restart forgets nothing."""

import logging
import uuid
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from pydantic import TypeAdapter, ValidationError

from projects.sql.reads import first, prepared
from projects.sql.running import run
from scheduler.control.models import Memory
from scheduler.control.requests import load_ended_runs
from scheduler.core.history import History
from scheduler.core.types import Policy, Promise
from scheduler.inventory.models import Device
from scheduler.jobs.models import UnlearnedAttempt, UnlearnedJob
from scheduler.jobs.needs import shape_of
from scheduler.jobs.states import Reason

log = logging.getLogger(__name__)

_HISTORY, _PROMISES = "history", "promises"
_PROMISE_LIST = TypeAdapter(tuple[Promise, ...])
_LESSONS_PER_TICK = 2000
_FORGET = """
    WITH jobs AS (DELETE FROM scheduler_unlearnedjob WHERE job_id = ANY($1))
    DELETE FROM scheduler_unlearnedattempt WHERE attempt_id = ANY($2)
"""
_STORE = """
    INSERT INTO scheduler_memory (name, json, revision) VALUES ($1, $2, $3)
    ON CONFLICT (name) DO UPDATE SET json = excluded.json, revision = excluded.revision
"""
# How long such an attempt lasted says nothing of how long its program runs.
INTERRUPTED = (
    Reason.PREEMPTED,
    Reason.MOVED,
    Reason.DRAINED,
    Reason.NODE_LOST,
    Reason.TURNED_AWAY,
    Reason.GPU_FAILED,
    Reason.IMAGE_UNAVAILABLE,
    Reason.START_FAILED,
)
# The ticking process keeps the history that it last stored, by revision, and so need not parse it on every pass.
_parsed: dict[uuid.UUID | None, History] = {}


def learn(policy: Policy) -> History:
    """The history, brought up to date with each new job and ended attempt exactly once. Only the tick calls it."""
    revision = first(_column(_HISTORY, column="revision"))
    history = (revision and _parsed.get(revision)) or load_history()
    _parsed.clear()  # If the lessons below are not stored, this copy is ahead of the database.
    jobs = dict(_unlearned_jobs(most=_LESSONS_PER_TICK))
    attempts = _unlearned_attempts(most=_LESSONS_PER_TICK)
    if jobs or attempts:
        models = frozenset(_gpu_models())
        for needs in jobs.values():
            history.note_submitted(shape_of(needs, models))
        for ended in load_ended_runs(attempts, models):
            assert ended.ended_at is not None
            interrupted = ended.is_replica or ended.reason in INTERRUPTED
            history.note_ended(ended.running, ended.ended_at.timestamp(), policy, interrupted=interrupted)
        with transaction.atomic():
            revision = _store(_HISTORY, history.to_json())
            run(_FORGET, list(jobs), attempts)
    _parsed[revision] = history
    return history


def load_history() -> History:
    if text := _stored(_HISTORY):
        try:
            return History.from_json(text)
        except ValidationError:
            log.exception("The stored history cannot be read, so fair share and predictions start afresh")
    return History()


def load_promises() -> tuple[Promise, ...]:
    text = _stored(_PROMISES) or "[]"
    try:
        return _PROMISE_LIST.validate_json(text)
    except ValidationError:
        log.exception("The stored promises cannot be read, so reserved jobs get their start times anew")
        Memory.objects.filter(name=_PROMISES, json=text).update(json="[]")
        return ()


def remember_promises(promises: tuple[Promise, ...]) -> None:
    _store(_PROMISES, _PROMISE_LIST.dump_json(promises).decode())


def _stored(name: str) -> str | None:
    return first(_column(name, column="json"))


def _store(name: str, text: str) -> uuid.UUID:
    run(_STORE, name, text, revision := uuid.uuid4())
    return revision


@prepared
def _column(name: str, *, column: str) -> QuerySet[Memory, Any]:
    return Memory.objects.filter(name=name).values_list(column, flat=True)


@prepared
def _unlearned_jobs(*, most: int) -> QuerySet[UnlearnedJob, tuple[int, str]]:
    return UnlearnedJob.objects.order_by("job").values_list("job", "job__needs")[:most]


@prepared
def _unlearned_attempts(*, most: int) -> QuerySet[UnlearnedAttempt, int]:
    return UnlearnedAttempt.objects.order_by("attempt_id").values_list("attempt", flat=True)[:most]


@prepared
def _gpu_models() -> QuerySet[Device, str]:
    return Device.objects.filter(present=True).order_by().values_list("model", flat=True).distinct()
