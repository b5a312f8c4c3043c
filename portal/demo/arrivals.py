"""Keeps work arriving while the demo runs, through the same door as anyone's."""

import logging
from collections import Counter
from collections.abc import Sequence
from random import Random

from django.utils import timezone

from agents.demo.parts import steps_in
from marketplace.orders import place_order
from portal.demo.workload import (
    FORGOTTEN,
    LONG_KINDS,
    MEMBERS_PER_TEAM,
    QUICK_KINDS,
    TEAM_OF,
    Kind,
    draw_long_kind,
    draw_order,
    member_name,
)
from projects.actor import Actor
from projects.errors import Refusal
from projects.models import User
from scheduler.jobs.models import Attempt, Job
from scheduler.jobs.progress import report_checkpoint, report_progress
from scheduler.jobs.spec import parse_spec
from scheduler.jobs.states import UNENDED, State

log = logging.getLogger(__name__)

_LONG_WAITING = 6
_MOST_OF_USUAL = 1.5  # times the GPUs that a kind holds on average
_CHECKPOINT_EVERY_S = 1800
_USERNAMES = {member_name(team, number + 1) for team in TEAM_OF.values() for number in range(MEMBERS_PER_TEAM)}


def play_a_round(dice: Random) -> None:
    live = Job.objects.filter(state__in=UNENDED, owner__username__in=_USERNAMES, simulated=True)
    for kind in due_kinds(list(live.values_list("name", "state")), dice):
        _submit(kind, dice)
    working = live.filter(state=State.RUNNING).exclude(name__startswith=FORGOTTEN.name)
    for attempt in Attempt.objects.filter(job__in=working, ended_at=None).select_related("job"):
        _report(attempt)


def due_kinds(live: Sequence[tuple[str, str]], dice: Random) -> list[Kind]:
    """By the live jobs' names and states. Each kind has a bound, so that no full model holds up the others' work."""
    alive = Counter(name.rpartition("-")[0] for name, _ in live)
    waiting = Counter(name.rpartition("-")[0] for name, state in live if state == State.QUEUED)
    due = [] if alive[FORGOTTEN.name] else [FORGOTTEN]
    for _ in range(_LONG_WAITING - sum(waiting[kind.name] for kind in LONG_KINDS)):
        kind = draw_long_kind(dice)
        if (alive[kind.name] + due.count(kind)) * kind.gpus * kind.nodes < _MOST_OF_USUAL * kind.held:
            due.append(kind)
    if quick := [kind for kind in QUICK_KINDS if not waiting[kind.name]]:
        due.append(dice.choice(quick))
    return due


def _submit(kind: Kind, dice: Random) -> None:
    order = draw_order(kind, dice)
    # A visitor may have removed the user, or set a budget that refuses the job.
    if user := User.objects.filter(username=order.username).first():
        try:
            place_order(actor=Actor.of(user), document=order.document)
        except Refusal as refusal:
            log.info("%s was refused: %s", order.name, refusal)


def _report(attempt: Attempt) -> None:
    job, now = attempt.job, timezone.now()
    actor = Actor(name=job.reference, job_id=job.pk, attempt_id=attempt.pk)
    ran_s = (now - attempt.started_at).total_seconds()
    total = (attempt.progress or {}).get("total") or steps_in(parse_spec(job.spec).simulate or 0)
    report_progress(actor=actor, job=job, done=min(steps_in(ran_s), total), total=total, message="steps")
    if (now - (attempt.checkpoint_at or attempt.started_at)).total_seconds() > _CHECKPOINT_EVERY_S:
        report_checkpoint(actor=actor, job=job)
