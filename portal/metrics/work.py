"""Jobs, waits, and the teams' use of the pool."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import product

import numpy as np
from django.db.models import Count, F, Min, Sum
from prometheus_client.core import GaugeMetricFamily

from billing.pricing import share_of_gpu
from portal.metrics.families import Names, gauge
from projects.models import Project
from scheduler.core.types import WHOLE
from scheduler.inventory.models import Node
from scheduler.jobs.models import Claim, Job, Queue
from scheduler.jobs.states import ENDED, UNENDED, State

RECENT = timedelta(hours=1)
_PERCENTILES = (50, 90, 99)
_MOST_WAITS = 20_000
_BY_QUEUE = "queue simulated"


def work_metrics(now: datetime, teams: Names) -> Iterator[GaugeMetricFamily]:
    queues = Names(Queue.objects.order_by("id").values_list("id", "name"))
    worlds = [False, *([True] if Node.objects.filter(runtime="simulated", retired=False).exists() else [])]

    def count(jobs: Mapping[str, object], states: tuple[State, ...]) -> Counter[tuple[str, bool, str]]:
        counts = Counter(dict.fromkeys(product(queues.listed, worlds, map(str, states)), 0))
        rows = Job.objects.filter(state__in=states, **jobs).values_list("queue", "simulated", "state")
        for queue, simulated, state, number in rows.annotate(Count("id")):
            counts[queues[queue], simulated, state] += number
        return counts

    yield gauge("jobs", "Jobs that have not ended.", f"{_BY_QUEUE} state", count({}, UNENDED))
    ended = count({"ended_at__gte": now - RECENT}, ENDED)
    yield gauge("jobs_ended_recently", "Jobs that ended in the last hour.", f"{_BY_QUEUE} state", ended)

    waiting = Job.objects.filter(state=State.QUEUED)
    rows = waiting.values_list("reason", "simulated").annotate(Count("id"))
    reasons = {(reason, simulated): number for reason, simulated, number in rows}
    yield gauge("jobs_waiting", "Queued jobs, by why they wait.", "reason simulated", reasons)

    # A job that waits for another, or to run again, says nothing of how long the queue is.
    longest = dict.fromkeys(product(queues.listed, worlds), 0.0)
    never_ran = waiting.filter(held=False, started_at=None, after=None).values_list("queue", "simulated")
    for queue, simulated, since in never_ran.annotate(Min("submitted_at")):
        key = queues[queue], simulated
        longest[key] = max(longest.get(key, 0), (now - since).total_seconds())
    yield gauge("longest_wait_seconds", "How long the oldest job has waited for its first start.", _BY_QUEUE, longest)
    yield _recent_waits(now, queues)
    yield _teams_gpus(teams, worlds)


def _recent_waits(now: datetime, queues: Names) -> GaugeMetricFamily:
    started = Job.objects.filter(started_at__gte=now - RECENT, after=None).order_by("-started_at")
    rows = started.annotate(wait=F("started_at") - F("submitted_at")).values_list("queue", "simulated", "wait")
    waits: dict[tuple[str, bool], list[float]] = defaultdict(list)
    for queue, simulated, wait in rows[:_MOST_WAITS]:
        waits[queues[queue], simulated].append(wait.total_seconds())
    values = {
        (*key, percentile): float(np.percentile(seconds, percentile))
        for key, seconds in waits.items()
        for percentile in _PERCENTILES
    }
    meaning = "From submission to start, of the jobs that started in the last hour."
    return gauge("recent_wait_seconds", meaning, f"{_BY_QUEUE} percentile", values)


def _teams_gpus(teams: Names, worlds: list[bool]) -> GaugeMetricFamily:
    held = defaultdict(Decimal, dict.fromkeys(product(teams.listed, worlds), Decimal(0)))
    owner = "member__attempt__job__project", "member__attempt__job__simulated"
    claims = Claim.objects.filter(released_at=None, member__released=False, member__attempt__ended_at=None).order_by()
    rows = claims.values_list(*owner, "device__model", "device__mig_profile").annotate(Sum("milli"))
    team_of = dict(Project.objects.values_list("id", "team"))  # Joined, it would be compared with every claim.
    for project, simulated, model, profile, milli in rows:
        held[teams[team_of.get(project)], simulated] += share_of_gpu(model, profile) * milli / WHOLE
    return gauge("team_gpus", "The GPUs that each team's jobs hold.", "team simulated", held)
