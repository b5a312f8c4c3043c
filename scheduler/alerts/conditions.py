"""Each kind's condition. It gives the subjects for which that holds now, and None for those where nobody can tell.

An open alert stays until its measure is well below the threshold, so that one which hovers there does not flap.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial

from django.conf import settings
from django.db.models import BooleanField, Count, Max, Min, Q, QuerySet
from django.db.models.expressions import RawSQL
from django.utils import timezone

from billing.days import ONE_DAY, day_of, start_of
from billing.reports.sums import Selection, add_up
from projects.models import Project
from scheduler.alerts.certificates import certificate_ends
from scheduler.alerts.kinds import Kind
from scheduler.budgets.alerts import OVER_BUDGET, expected_spends
from scheduler.budgets.balances import balances
from scheduler.budgets.models import Budget
from scheduler.budgets.wording import money
from scheduler.control import health
from scheduler.control.models import Heartbeat
from scheduler.inventory.kubernetes import problems_of
from scheduler.inventory.models import FAILED, Agent, Device, Node
from scheduler.jobs.models import Job
from scheduler.jobs.states import State
from scheduler.jobs.units import format_duration
from scheduler.scaling.models import GOING, NodePool
from scheduler.scaling.troubles import troubles_of
from scheduler.telemetry.sampling import fresh_readings, gpu_uses

_EASED = 0.8  # of the threshold
_COOLED_BY_C = 5
_FEWEST_WAITING = 3
_OWN_LIMITS = (OVER_BUDGET, "budget", "quota", "quota_ended")
_LEAST_HELD_S = 2700  # One GPU for the hour, less what the ledger may lag.
_RISE = 0.05


@dataclass(frozen=True, slots=True)
class Finding:
    name: str
    title: str
    detail: str
    link: str
    project_id: int | None = None
    team_id: int | None = None


@dataclass(frozen=True, slots=True)
class Question:
    now: datetime
    threshold: float
    open: Collection[str]  # the subjects that have an alert

    def bar(self, subject: str, eased: float = _EASED) -> float:
        return self.threshold * (eased if subject in self.open else 1)


Findings = Mapping[str, Finding | None]


def _staying() -> QuerySet[Node]:
    """A node that its pool is releasing is meant to fall silent."""
    return Node.objects.filter(retired=False).exclude(machines__stage__in=GOING)


def _lost_nodes(asked: Question) -> Findings:
    nodes = _staying().filter(lost=True).only("name", "runtime", "rack", "last_seen_at")
    return _blackout(asked) | {
        f"node:{node.pk}": Finding(
            _named(node),
            f"The node {_named(node)} is lost",
            f"It last reported at {_clock(node.last_seen_at)}.{f' It is in the rack {node.rack}.' * bool(node.rack)}",
            _page_of(node),
        )
        for node in nodes
    }


def _blackout(asked: Question) -> dict[str, Finding | None]:
    """When several hosts all fall silent, none is declared lost for an hour. Nobody should wait that long to hear."""
    pool = _staying().aggregate(hosts=Count("agent", distinct=True, filter=Q(lost=False)), heard=Max("last_seen_at"))
    cutoff = asked.now - timedelta(seconds=settings.GPUYARD_NODE_LOST_AFTER_S)
    if pool["heard"] is None or pool["heard"] > cutoff:
        return {}
    since = _watched_since(asked.now)
    if "pool" not in asked.open and (pool["hosts"] < 2 or since is None or since > cutoff):
        return {}
    detail = f"The last report came at {_clock(pool['heard'])}. The fault is more likely in the network or the proxy."
    return {"pool": Finding("all nodes", "No node is reporting", detail, "/nodes/")}


def _unhealthy_gpus(asked: Question) -> Findings:
    found = {
        f"node:{node.pk}": Finding(_named(node), f"The node {_named(node)} is unhealthy", node.fault, _page_of(node))
        for node in _staying().exclude(fault="").only("name", "runtime", "fault")
    }
    for device in Device.objects.filter(FAILED, node__retired=False).select_related("node"):
        name = f"GPU {device.index} of {_named(device.node)}"
        found[_card(device.node_id, device.index)] = Finding(
            name, f"{name} is out of service", device.reason, _page_of(device.node)
        )
    return found


def _failing_providers(asked: Question) -> Findings:
    return {
        f"node_pool:{pool.pk}": Finding(
            pool.name, f"The provider of the node pool {pool} is failing", f"{cause} {fix}", f"/node-pools/{pool}/"
        )
        for pool, cause, fix in troubles_of(list(NodePool.objects.only("name", "fault", "fix")))
    }


def _troubled_clusters(asked: Question) -> Findings:
    found = {}
    for agent in Agent.objects.filter(kubernetes=True, revoked_at=None).select_related("cluster"):
        if problem := next((problem for problem in problems_of(agent) if not problem.warning), None):
            name, detail = agent.cluster.name, f"{problem.cause} {problem.fix}"
            title = f"The Kubernetes cluster {name} is in trouble"
            found[f"cluster:{agent.cluster_id}"] = Finding(name, title, detail, f"/clusters/{name}/")
    return found


def _ending_certificates(asked: Question) -> Findings:
    found: dict[str, Finding | None] = {}
    for part, end in certificate_ends().items():
        subject = f"certificate:{part.removeprefix('the ').lower()}"
        if end is None:
            found[subject] = None
        elif end - asked.now < timedelta(days=asked.threshold):
            title = f"The certificate of {part} {'ends soon' if end > asked.now else 'has ended'}"
            found[subject] = Finding(part, title, f"It is valid until {_clock(end)}.", "/alerts/control-plane/")
    return found


def _hot_gpus(asked: Question) -> Findings:
    nodes = {int(subject.removeprefix("gpu:").partition(".")[0]) for subject in asked.open}
    # Parsing every node's readings here, every few seconds, would be a large part of a large pool's chores.
    is_hot = RawSQL("telemetry @? %s::jsonpath", [f"$.gpus[*] ? (@.temperature_c > {asked.threshold})"], BooleanField())
    heat = {
        (node_id, uuid): gpu.temperature_c
        for node_id, reading in fresh_readings(asked.now, Q(is_hot) | Q(pk__in=nodes)).items()
        for uuid, gpu in gpu_uses(reading).items()
        if gpu.temperature_c is not None
    }
    nodes |= {node_id for (node_id, _), degrees in heat.items() if degrees > asked.threshold}
    devices = Device.objects.filter(node__in=nodes, present=True, node__lost=False, node__retired=False)
    found: dict[str, Finding | None] = {}
    for device in devices.select_related("node"):
        subject, degrees = _card(device.node_id, device.index), heat.get((device.node_id, device.uuid))
        if degrees is None:
            found.setdefault(subject, None)
        elif degrees > asked.threshold - _COOLED_BY_C * (subject in asked.open):
            name = f"GPU {device.index} of {_named(device.node)}"
            detail = f"It is at {degrees:.0f} °C, and the threshold is {asked.threshold:g} °C."
            found[subject] = Finding(name, f"{name} is hot", detail, _page_of(device.node))
    return found


def _full_queues(asked: Question) -> Findings:
    waiting = Job.objects.filter(state=State.QUEUED, held=False).values_list("queue", "queue__name").order_by()
    return {
        f"queue:{pk}": Finding(
            name,
            f"The queue {name} is overflowing",
            f"{count:,} jobs wait in it, and the threshold is {asked.threshold:,.0f}.",
            "/queue/",
        )
        for pk, name, count in waiting.annotate(Count("id"))
        if count > asked.bar(f"queue:{pk}")
    }


def _long_waits(asked: Question) -> Findings:
    """A job that has run before, or waits for another or at a limit of its own, says nothing of the pool's room."""
    waiting = Job.objects.filter(state=State.QUEUED, started_at=None, after=None).exclude(reason__in=_OWN_LIMITS)
    limit = timedelta(minutes=asked.threshold)
    counts = waiting.values_list("queue", "queue__name").annotate(
        all=Count("id"),
        long=Count("id", filter=Q(submitted_at__lt=asked.now - limit)),
        longish=Count("id", filter=Q(submitted_at__lt=asked.now - limit * _EASED)),
    )
    found = {}
    for pk, name, everyone, long, longish in counts.order_by():
        count, span = (longish, limit * _EASED) if f"queue:{pk}" in asked.open else (long, limit)
        if count >= max(_FEWEST_WAITING, everyone / 2):
            waited = format_duration(round(span.total_seconds()))
            detail = f"{count:,} of its {everyone:,} waiting jobs have waited over {waited}."
            found[f"queue:{pk}"] = Finding(name, f"Waits are growing in the queue {name}", detail, "/queue/")
    return found


def _rising_idleness(asked: Question) -> Findings:
    today = start_of(day_of(asked.now))
    lately, before = _gpu_time(asked.now - timedelta(hours=1), asked.now), _gpu_time(today - 7 * ONE_DAY, today)
    slugs = dict(Project.objects.filter(pk__in=[pk for pk in lately if pk]).values_list("id", "slug"))
    found: dict[str, Finding | None] = {}
    for pk, (held, busy, idle) in lately.items():
        subject, name = (f"project:{pk}", f"the project {slugs[pk]}") if pk else ("pool", "the pool")
        held_before, busy_before, idle_before = before.get(pk, (0, 0, 0))
        usual = idle_before / held_before if busy_before + idle_before else None
        is_open = subject in asked.open
        bar = max(asked.bar(subject) / 100, 0 if usual is None else usual + _RISE * (not is_open))
        if held and not busy + idle:
            found[subject] = None
        elif held >= _LEAST_HELD_S / (2 if is_open else 1) and idle / held > bar:
            against = "" if usual is None else f", against {usual:.0%} in the week before"
            detail = f"In the last hour {idle / held:.0%} of {held / 3600:,.1f} held GPU-hours were idle{against}."
            found[subject] = Finding(name, f"Idle GPU time is rising in {name}", detail, "/idle/", project_id=pk)
    return found


def _gpu_time(start: datetime, end: datetime) -> dict[int | None, tuple[float, ...]]:
    """The held, busy and idle GPU-seconds of each project, and under None the pool's."""
    measures = ["gpu_seconds", "busy_gpu_seconds", "idle_gpu_seconds"]
    rows = add_up(Selection(Project.objects.all(), start, end), measures, by=["project_id"])
    times = {row["project_id"]: tuple(float(row[name] or 0) for name in measures) for row in rows}
    return times | ({None: tuple(map(sum, zip(*times.values(), strict=True)))} if times else {})


def _burning_budgets(asked: Question) -> Findings:
    found = {}
    budgets = balances(Budget.objects.filter(job=None).select_related("team", "project"), asked.now)
    for balance, expected in zip(budgets, expected_spends(budgets, asked.now), strict=True):
        budget, subject = balance.budget, f"budget:{balance.budget.pk}"
        if expected is not None and expected * 100 > balance.amount * Decimal(asked.bar(subject, eased=0.95)):
            found[subject] = Finding(
                str(budget),
                f"The {budget} is burning too fast",
                f"{money(balance.spent)} of {money(balance.amount)} is spent, and at the recent pace the "
                f"{budget.period} would end at {money(expected)}.",
                f"/costs/budgets/{budget.pk}/",
                project_id=budget.project_id,
                team_id=budget.team_id,
            )
    return found


def _stalled(subject: str, title: str, parts: dict[str, str], asked: Question) -> Findings:
    if (watched := _watched_since(asked.now)) is None:
        return {subject: None}
    beats = Heartbeat.objects.in_bulk()
    for part, work in parts.items():
        last = beats[part].at if part in beats else None
        silent_since = last if last and subject in asked.open else max(last or watched, watched)
        if (asked.now - silent_since).total_seconds() > asked.threshold or (subject in asked.open and not last):
            detail = f"Its last {work} ended at {_clock(last)}." if last else f"It has finished no {work} yet."
            return {subject: Finding(subject, title, detail, "/alerts/")}
    return {}


def _watched_since(now: datetime) -> datetime | None:
    """After an outage of the whole every part looks silent, so only the time that somebody was watching counts."""
    watchers = Heartbeat.objects.filter(name__in=[health.WEB, health.ALERTS], at__gt=now - health.BREAK)
    return watchers.aggregate(first=Min("since"))["first"]


def _named(node: Node) -> str:
    return f"{node} (simulated)" if node.simulated else node.name


def _card(node_id: int, index: int) -> str:
    """The slices of a card have its index, and so share its alert."""
    return f"gpu:{node_id}.{index}"


def _page_of(node: Node) -> str:
    return f"/nodes/{node.pk}/"


def _clock(moment: datetime) -> str:
    return f"{timezone.localtime(moment):%Y-%m-%d %H:%M:%S %Z}"


CONDITIONS: dict[str, Callable[[Question], Findings]] = {
    Kind.SCHEDULER_STALLED: partial(_stalled, "scheduler", "The scheduler has stalled", {health.SCHEDULER: "pass"}),
    Kind.ACCOUNTING_STALLED: partial(
        _stalled,
        "accounting",
        "Accounting has stalled",
        {health.METERING: "round of metering", health.ACCOUNTING: "round of accounts"},
    ),
    Kind.NODE_LOST: _lost_nodes,
    Kind.GPU_UNHEALTHY: _unhealthy_gpus,
    Kind.GPU_HOT: _hot_gpus,
    Kind.QUEUE_OVERFLOW: _full_queues,
    Kind.WAITS_GROWING: _long_waits,
    Kind.IDLE_RISING: _rising_idleness,
    Kind.BUDGET_BURN: _burning_budgets,
    Kind.PROVIDER_FAILING: _failing_providers,
    Kind.CLUSTER_TROUBLED: _troubled_clusters,
    Kind.CERTIFICATE_ENDING: _ending_certificates,
}
