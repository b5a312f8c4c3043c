"""Turns held resources into charges. Time comes from claims, and is billed only up to the node's last report."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import QuerySet

from agents.protocol import OUT_OF_TOUCH, Ending
from billing.ledger import Account, Usage, post_usage, price_usage
from billing.models import Meter
from billing.pricing import gpu_sku, seconds_between, share_of_gpu
from projects.sql.reads import prepared, prepared_and_kept
from projects.sql.running import run
from projects.sql.writes import update_all
from scheduler import nudges
from scheduler.budgets.waivers import waive_excess
from scheduler.core.types import WHOLE
from scheduler.costs.accounts import account_of
from scheduler.costs.bookings import booked_gpus, bookings_since
from scheduler.costs.cadence import period
from scheduler.costs.counts import USED_UP, note_counts, take_busy_and_idle, take_used
from scheduler.jobs.models import Claim, Job, Member, Queue
from scheduler.jobs.moves import lock_jobs
from scheduler.jobs.states import Reason
from scheduler.sharing.models import Reservation

_SHORTEST, _LONGEST = timedelta(seconds=5), timedelta(minutes=15)
_MEMBERS_PER_S = 8
_JOBS_PER_BATCH = 50  # A sync that tells of one of them waits for the batch.
_ADD_COSTS = """
    UPDATE scheduler_job SET cost = cost + ($2::numeric[])[array_position($1::bigint[], id)] WHERE id = ANY($1)
"""


class _Claimed(NamedTuple):
    uuid: str
    model: str
    mig_profile: str
    milli: int


def due_after(age: timedelta, members: int) -> timedelta:
    """The more members run, the more seldom each is charged, so that a large pool does not flood the ledger."""
    return period(age, shortest=max(_SHORTEST, timedelta(seconds=members / _MEMBERS_PER_S)), longest=_LONGEST)


def meter_running_jobs(*, at_once: bool = False) -> None:
    times = _in_sight().values_list("attempt__job", "attempt__started_at", "metered_until", "node__last_seen_at")
    soonest = due_after(timedelta(0), count := len(times))
    ripe = [row for row in times if at_once or row[3] - row[2] >= soonest]
    due = sorted({job for job, began, mark, heard in ripe if at_once or heard - mark >= due_after(mark - began, count)})
    for first in range(0, len(due), _JOBS_PER_BATCH):
        with transaction.atomic():
            jobs = lock_jobs(due[first : first + _JOBS_PER_BATCH])
            members = _in_sight().filter(attempt__job__in=jobs).select_related("node", "attempt__job")
            meter(_vouched_for(list(members)))


def meter(until: Mapping[Member, datetime], *, last: bool = False) -> None:
    """Charge each member from its marks to the given time, and move the marks. The caller locks their jobs."""
    costs: dict[str, Decimal] = defaultdict(Decimal)
    charges = post_usage(list(_usages(until, last=last)))
    for charge in charges:
        costs[charge.reference] += charge.amount
    if added := {job.pk: costs[job.reference] for job in {it.attempt.job for it in until} if costs[job.reference]}:
        run(_ADD_COSTS, list(added), list(added.values()))
    for job_id in added:
        nudges.announce_job(job_id)
    waive_excess(charges)
    for member, moment in until.items():
        member.metered_until = max(member.metered_until, moment)
    update_all(list(until), "metered_until", "counted", "counts_posted")


def unposted_costs(jobs: QuerySet[Job], now: datetime) -> dict[str, Decimal]:
    """What the jobs have run up since their marks, by reference."""
    members = _billable().filter(attempt__job__in=jobs).select_related("node", "attempt__job")
    costs: dict[str, Decimal] = defaultdict(Decimal)
    for charge in price_usage(list(_usages(dict.fromkeys(members, now)))):
        costs[charge.reference] += charge.amount
    return costs


def _billable() -> QuerySet[Member]:
    held = Member.objects.filter(released=False).exclude(attempt__reason=Reason.TURNED_AWAY)
    return held.exclude(ending=Ending.VANISHED).order_by()


def _in_sight() -> QuerySet[Member]:
    """While a cluster's API server is away, a pod may have ended unseen. Its time is posted once that is known."""
    return _billable().exclude(node__closed=OUT_OF_TOUCH)


def _vouched_for(members: list[Member]) -> dict[Member, datetime]:
    """Until when each was surely held: its node was heard, and some program of its gang had yet to end."""
    ran_until: dict[int, list[datetime]] = defaultdict(list)
    for member in members:
        ran_until[member.attempt_id].append(member.exited_at or member.node.last_seen_at)
    latest = {attempt_id: max(moments) for attempt_id, moments in ran_until.items()}
    return {member: min(member.node.last_seen_at, latest[member.attempt_id]) for member in members}


def _usages(until: Mapping[Member, datetime], *, last: bool = False) -> Iterator[Usage]:
    """It moves the marks of the members' counts, in memory."""
    claims: dict[int, list[_Claimed]] = defaultdict(list)
    for member_id, *claim in _claims_of([member.pk for member in until]):
        claims[member_id].append(_Claimed._make(claim))
    queues = {queue.pk: queue for queue in _queues()}
    for member in until:
        member.attempt.job.queue = queues[member.attempt.job.queue_id]
    bookings = []
    if claims:
        projects, start = {it.attempt.job.project_id for it in until}, min(it.metered_until for it in until)
        bookings = bookings_since(projects, start, max(until.values()))
    for member, moment in until.items():
        own = claims[member.pk]
        attempt, gpu_model = member.attempt, own[0].model if own else ""
        account = account_of(attempt.job, node=member.node.name, gpu_model=gpu_model, cluster=attempt.cluster)
        note_counts(member)
        if moment > member.metered_until:
            yield from _held(account, member, moment, own, bookings)
            yield from _used_up(account, member, member.metered_until, moment)
        elif last:  # Its last counts came after all its time was posted.
            yield from _used_up(account, member, member.metered_until, member.metered_until + timedelta.resolution)


def _held(
    account: Account,
    member: Member,
    end: datetime,
    claims: list[_Claimed],
    bookings: list[tuple[Reservation, datetime]],
) -> Iterator[Usage]:
    start = member.metered_until
    usage = partial(Usage, account, str(member), started_at=start, ended_at=end, since=member.attempt.started_at)
    yield usage(Meter.CPU, units=Decimal(member.cpu_milli) / WHOLE)
    yield usage(Meter.RAM, units=Decimal(member.memory_mib) / 1024)
    busy_s, idle_s = take_busy_and_idle(member, seconds_between(start, end))
    booked = [
        (reservation.pk, reservation.starts_at, ends_at)
        for reservation, ends_at in bookings
        if reservation.project_id == account.project_id and booked_gpus(reservation) >= {it.uuid for it in claims}
    ]
    gpus: Counter[tuple[str, str]] = Counter()
    for claim in claims:
        gpus[claim.model, claim.mig_profile] += claim.milli
    for kind, milli in gpus.items():
        units = Decimal(milli) / WHOLE * share_of_gpu(*kind)
        yield usage(
            Meter.GPU, sku=gpu_sku(*kind), units=units, busy=units * busy_s, idle=units * idle_s, bookings=booked
        )


def _used_up(account: Account, member: Member, start: datetime, end: datetime) -> Iterator[Usage]:
    for meter_name in USED_UP:
        if taken := take_used(member, meter_name):
            yield Usage(account, str(member), meter_name, start, end, used_before=taken[0], used=taken[1])


_queues = prepared_and_kept(Queue.objects.all)


@prepared
def _claims_of(member_ids: list[int]) -> QuerySet[Claim, Any]:
    claims = Claim.objects.filter(member__in=member_ids).order_by("id")
    return claims.values_list("member", "device__uuid", "device__model", "device__mig_profile", "milli")
