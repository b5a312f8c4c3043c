"""Turns held resources into charges. Time comes from claims, and is billed only up to the node's last report."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from decimal import Decimal

from django.db import transaction
from django.db.models import F, QuerySet, prefetch_related_objects

from agents.protocol import Ending
from billing.ledger import Account, Usage, post_usage, price_usage
from billing.models import Meter
from billing.pricing import gpu_sku, share_of_gpu
from scheduler import nudges
from scheduler.core.types import WHOLE
from scheduler.jobs.models import Claim, Job, Member
from scheduler.jobs.moves import lock_jobs

# A young job's cost moves every few seconds, and an old one's every quarter of an hour, which keeps the ledger small.
_SHORTEST_PERIOD = timedelta(seconds=5)
_LONGEST_PERIOD = timedelta(minutes=15)
_SHARE_OF_AGE = 0.1
_JOBS_PER_BATCH = 200


def meter_running_jobs() -> None:
    times = _billable().values_list("attempt__job", "attempt__started_at", "metered_until", "node__last_seen_at")
    due = sorted({job_id for job_id, *moments in times if _is_due(*moments)})
    for first in range(0, len(due), _JOBS_PER_BATCH):
        with transaction.atomic():
            jobs = lock_jobs(due[first : first + _JOBS_PER_BATCH])
            members = _billable().filter(attempt__job__in=jobs).select_related("node", "attempt__job")
            meter(_vouched_for(list(members)))


def meter(until: Mapping[Member, datetime]) -> None:
    """Charge each member from its mark to the given time, and move the mark. The caller locks their jobs."""
    costs: dict[str, Decimal] = defaultdict(Decimal)
    for charge in post_usage(list(_usages(until))):
        costs[charge.reference] += charge.amount
    for job in {member.attempt.job for member in until}:
        if cost := costs[job.reference]:
            Job.objects.filter(pk=job.pk).update(cost=F("cost") + cost)
            nudges.announce_job(job.pk)
    for member, moment in until.items():
        member.metered_until = max(member.metered_until, moment)
    Member.objects.bulk_update(until, ["metered_until"])


def unposted_costs(jobs: QuerySet[Job], now: datetime) -> dict[str, Decimal]:
    """What the jobs have run up since their marks, by reference."""
    members = _billable().filter(attempt__job__in=jobs).select_related("node", "attempt__job")
    costs: dict[str, Decimal] = defaultdict(Decimal)
    for charge in price_usage(list(_usages(dict.fromkeys(members, now)))):
        costs[charge.reference] += charge.amount
    return costs


def account_of(job: Job, *, node: str = "", gpu_model: str = "") -> Account:
    return Account(
        project_id=job.project_id,
        reference=job.reference,
        user_id=job.owner_id,
        job_name=job.name,
        scenario=job.spec.get("scenario", "batch"),
        queue=job.queue.name,
        preemptible=job.preemptible,
        simulated=job.simulated,
        node=node,
        gpu_model=gpu_model,
    )


def _billable() -> QuerySet[Member]:
    return Member.objects.filter(released=False).exclude(ending=Ending.VANISHED).order_by()


def _vouched_for(members: list[Member]) -> dict[Member, datetime]:
    """Until when each was surely held: its node was heard, and some program of its gang had yet to end."""
    ran_until: dict[int, list[datetime]] = defaultdict(list)
    for member in members:
        ran_until[member.attempt_id].append(member.exited_at or member.node.last_seen_at)
    latest = {attempt_id: max(moments) for attempt_id, moments in ran_until.items()}
    return {member: min(member.node.last_seen_at, latest[member.attempt_id]) for member in members}


def _is_due(started_at: datetime, metered_until: datetime, last_seen_at: datetime) -> bool:
    period = min(max((metered_until - started_at) * _SHARE_OF_AGE, _SHORTEST_PERIOD), _LONGEST_PERIOD)
    return last_seen_at - metered_until >= period


def _usages(until: Mapping[Member, datetime]) -> Iterator[Usage]:
    gpus: dict[int, Counter[tuple[str, str]]] = defaultdict(Counter)
    claims = Claim.objects.filter(member__in=list(until)).order_by()
    for member_id, model, profile, milli in claims.values_list(
        "member", "device__model", "device__mig_profile", "milli"
    ):
        gpus[member_id][model, profile] += milli
    prefetch_related_objects([member.attempt.job for member in until], "queue")
    for member, moment in until.items():
        model = next((model for model, _ in gpus[member.pk]), "")
        account = account_of(member.attempt.job, node=member.node.name, gpu_model=model)
        held = [
            (Meter.CPU, "", Decimal(member.cpu_milli) / WHOLE),
            (Meter.RAM, "", Decimal(member.memory_mib) / 1024),
            *(
                (Meter.GPU, gpu_sku(model, profile), Decimal(milli) / WHOLE * share_of_gpu(model, profile))
                for (model, profile), milli in gpus[member.pk].items()
            ),
        ]
        for meter_name, sku, units in held:
            period = member.metered_until, moment
            yield Usage(
                account, str(member), meter_name, *period, sku=sku, units=units, since=member.attempt.started_at
            )
