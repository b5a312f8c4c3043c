"""What the scheduler carries from one pass to the next. It is in the database, so a restart forgets nothing."""

import logging
import uuid

from django.db import transaction
from pydantic import TypeAdapter, ValidationError

from scheduler.control.models import Memory
from scheduler.control.requests import load_runs
from scheduler.core.history import History
from scheduler.core.types import Policy, Promise
from scheduler.inventory.models import Device
from scheduler.jobs.models import Attempt, UnlearnedAttempt, UnlearnedJob
from scheduler.jobs.needs import shape_of
from scheduler.jobs.states import Reason

log = logging.getLogger(__name__)

_HISTORY, _PROMISES = "history", "promises"
_PROMISE_LIST = TypeAdapter(tuple[Promise, ...])
_LESSONS_PER_TICK = 2000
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
    revision = Memory.objects.filter(name=_HISTORY).values_list("revision", flat=True).first()
    history = (revision and _parsed.get(revision)) or load_history()
    _parsed.clear()  # If the lessons below are not stored, this copy is ahead of the database.
    jobs = dict(UnlearnedJob.objects.order_by("job").values_list("job", "job__needs")[:_LESSONS_PER_TICK])
    attempts = list(UnlearnedAttempt.objects.order_by("attempt").values_list("attempt", flat=True)[:_LESSONS_PER_TICK])
    if jobs or attempts:
        models = frozenset(Device.objects.filter(present=True).order_by().values_list("model", flat=True).distinct())
        for needs in jobs.values():
            history.note_submitted(shape_of(needs, models))
        for run in load_runs(Attempt.objects.filter(pk__in=attempts).order_by("ended_at"), models):
            assert run.ended_at is not None
            interrupted = run.is_replica or run.reason in INTERRUPTED
            history.note_ended(run.running, run.ended_at.timestamp(), policy, interrupted=interrupted)
        with transaction.atomic():
            revision = _store(_HISTORY, history.to_json())
            UnlearnedJob.objects.filter(job__in=jobs).delete()
            UnlearnedAttempt.objects.filter(attempt__in=attempts).delete()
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
    return Memory.objects.filter(name=name).values_list("json", flat=True).first()


def _store(name: str, text: str) -> uuid.UUID:
    memory = Memory(name=name, json=text, revision=uuid.uuid4())
    memory.save()
    return memory.revision
