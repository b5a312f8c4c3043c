"""What goes into a scheduling pass, and what comes out.

GPUs and CPUs are counted in thousandths, memory in MiB, and times in seconds on any one clock.

The caller carries two things from pass to pass, and losing either harms no invariant but a reservation's time:
`Plan.promises`, which goes into the next `Snapshot.promises`, and one `History`. It also lists each of `Plan.moves` in
`Snapshot.moves`, until that task has started again.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from scheduler.core.history import History

WHOLE = 1000
DEFAULT_CPU_MILLI = 1000
DEFAULT_MEMORY_MIB = 2048
# The limit of a request that never ends. It is finite, so that sums and logarithms of limits stay numbers.
ENDLESS_S = 100 * 366 * 86_400

Span = Literal["rack", "fabric", "cluster"]
Cause = Literal["priority", "reclaim", "booking"]
Choice = Literal["soonest", "cheapest"]
MoveCause = Literal["load", "cost", "operator"]
PromiseKind = Literal["protected", "reserved", "preempting"]


@dataclass(frozen=True, slots=True)
class Gpu:
    """A whole GPU, or a MIG slice."""

    uuid: str
    model: str
    memory_mib: int | None = None
    mig_profile: str = ""
    usable: bool = True  # False if it is unhealthy, or busy with work that is not ours; it then takes no new job
    load: float | None = None  # measured, from 0 to 1; None is unknown
    numa: int | None = None


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    cpu_milli: int
    memory_mib: int
    gpus: tuple[Gpu, ...] = ()
    cuda: tuple[int, int] | None = None
    simulated: bool = False
    runs_containers: bool = True
    has_door: bool = True  # the server can reach into its jobs
    filters_traffic: bool = True  # it enforces egress policies
    storages: frozenset[str] = frozenset()
    cluster: str = ""
    open: bool = True  # False while it is draining or lost
    driver: tuple[int, ...] | None = None  # (550, 54, 15)
    rack: str = ""  # empty is unknown, and meets no requirement
    fabric: str = ""
    # links[i][j] joins gpus[i] and gpus[j], in the words of `nvidia-smi topo -m`: NV4, PIX, PXB, PHB, NODE or SYS.
    links: tuple[tuple[str, ...], ...] = ()
    load: float | None = None  # the measured share of its CPUs that is busy, from 0 to 1; None is unknown
    degraded: bool = False  # it works, but is used only when no other node has room
    volume_features: frozenset[str] = frozenset()  # how it can mount, as in "encryption"
    pods: bool = False  # its jobs are on a Kubernetes network, which those of hosts do not share
    # What other people's pods hold, for nobody knows how long. Their GPUs are among those that are not `usable`.
    taken_cpu_milli: int = 0
    taken_memory_mib: int = 0
    taken_gpus: int = 0


@dataclass(frozen=True, slots=True)
class Shape:
    """What a job needs on each of its nodes."""

    nodes: int = 1
    gpu_milli: int = 0  # a multiple of WHOLE, or less than WHOLE to share one GPU inside the project
    mig_profile: str = ""  # if set, `gpu_milli` counts slices of this profile
    gpu_models: frozenset[str] | None = None  # full names, as in `Gpu.model`; None is any
    gpu_memory_mib: int = 0
    cuda: tuple[int, int] | None = None
    # None is the node's share for that many GPUs, or what is left of it down to `Policy.least_share`.
    cpu_milli: int | None = None
    memory_mib: int | None = None
    simulated: bool = False
    needs_container: bool = False
    needs_door: bool = False
    needs_filter: bool = False  # its project has an egress policy
    storages: frozenset[str] = frozenset()
    driver: tuple[int, ...] | None = None  # the oldest that will do
    within: Span = "cluster"  # a gang's nodes must share this
    prefer: Span = "rack"  # and share this, or else the next wider span, if that delays nothing
    spread: bool = False  # keep away from the others of `Request.group`, instead of packing tightly
    volume_features: frozenset[str] = frozenset()
    clusters: frozenset[str] | None = None  # the only ones that it may run in; None is any
    choose: Choice = "soonest"
    waits_in: frozenset[str] | None = None  # the core's own: those of them that it waits for at present


@dataclass(frozen=True, slots=True)
class Offer:
    """An hour of a task in one cluster."""

    cluster: str
    likely: float
    most: float  # on the dearest nodes that suit it
    unpriced: bool = False  # some of its GPUs there have no rate


@dataclass(frozen=True, slots=True)
class Request:
    """One task. Ids are unique among those that wait."""

    id: int
    project: str
    user: str
    shape: Shape
    submitted_s: float  # keep it when a preempted task waits again, so that it keeps its age
    limit_s: float  # the longest that it holds its GPUs, with the grace period
    priority: int = 0  # its queue's; higher goes first
    preemptible: bool = False
    group: str = ""  # the tasks of one array or service share a group
    group_limit: int | None = None  # how many of the group may run at once
    cost: Decimal = Decimal(0)  # what starting it takes from its project's and team's `headroom`; once for a group
    # The rest matters only among several clusters.
    prices: tuple[Offer, ...] = ()  # with none, all clusters cost the same
    allowance: float | None = None  # what its ceiling still leaves it; None is no ceiling
    resumable: bool = False  # it goes on from a checkpoint, whose storage is among its shape's
    ran_s: float = 0  # in the attempts that ended with a move
    moved_s: float | None = None  # when it last moved


@dataclass(frozen=True, slots=True)
class Placement:
    node: str
    gpus: tuple[str, ...]
    milli_per_gpu: int
    cpu_milli: int
    memory_mib: int


@dataclass(frozen=True, slots=True)
class Running:
    """An attempt with live claims. List it until they are released, even if its GPUs or nodes are gone."""

    request: Request
    placements: tuple[Placement, ...]
    started_s: float  # its limit counts from here; past the limit, it is expected to leave at any moment
    stopping: bool = False  # told to stop, for any reason; every evicted attempt must say so from the next pass on
    checkpoint_s: float | None = None  # when it last saved its work, if that is known
    per_hour: float | None = None  # of what it holds; None is its cluster's likely price


@dataclass(frozen=True, slots=True)
class Resource:
    """What a quota counts. `models` and `mig_profile` are for GPUs: slices never count as whole GPUs."""

    kind: Literal["gpus", "cpus", "memory", "jobs"]
    models: frozenset[str] | None = None  # full names; None is all of them
    mig_profile: str = ""
    label: str = field(default="", compare=False)  # how messages name the models, such as "H100"


@dataclass(frozen=True, slots=True)
class Quota:
    """A grant, in thousandths of a GPU or CPU, MiB or jobs. An account's grants of one resource add up.

    Pass ended grants too. They count as zero, so a project whose only grant has ended starts nothing more,
    whereas a resource for which no grant names a ceiling is unlimited.
    """

    resource: Resource
    guarantee: int = 0  # kept from others' jobs unless they are preemptible; a job count cannot be guaranteed
    ceiling: int | None = None
    from_s: float | None = None
    until_s: float | None = None


@dataclass(frozen=True, slots=True)
class Team:
    weight: float = 1.0  # above zero
    quotas: tuple[Quota, ...] = ()  # over all its projects together
    headroom: Decimal | None = None  # a hard budget, less what is spent and held; None is no hard budget


@dataclass(frozen=True, slots=True)
class Project:
    team: str = ""  # with none, it competes with the teams
    weight: float = 1.0  # among its team's projects
    quotas: tuple[Quota, ...] = ()
    headroom: Decimal | None = None
    user_weights: Mapping[str, float] = field(default_factory=dict)  # 1 for those not listed


@dataclass(frozen=True, slots=True)
class Booking:
    """GPUs kept for a project. `booking.book` chooses the placements, and the caller stores them."""

    project: str
    start_s: float
    end_s: float
    placements: tuple[Placement, ...]


@dataclass(frozen=True, slots=True)
class Maintenance:
    """No job starts on these nodes if its limit reaches into the period. Running jobs are left alone."""

    nodes: frozenset[str]
    start_s: float
    end_s: float


@dataclass(frozen=True, slots=True)
class Promise:
    """Room kept for a waiting task. It is plain data: pydantic's `TypeAdapter` takes it to JSON and back."""

    id: int
    # protected: for this pass only. reserved: firm against its own and lower priorities.
    # preempting: its victims are leaving, and it will start on exactly these placements.
    kind: PromiseKind
    start_s: float
    placements: tuple[Placement, ...]


@dataclass(frozen=True, slots=True)
class ClusterPolicy:
    """Loads and savings are shares from 0 to 1, and None is off. Its thresholds move jobs out of the cluster."""

    overflow: bool = False  # it takes only jobs that name it, fit nowhere else, or are moved to it
    takes_moves: bool = True
    move_waiting_at: float | None = None
    move_waiting_after_s: float = 600
    migrate_at: float | None = None
    migrate_to_save: float | None = None
    min_run_s: float = 1800
    cool_down_s: float = 7200

    @property
    def migrates(self) -> bool:
        return self.migrate_at is not None or self.migrate_to_save is not None

    def ripe_s(self, running: Running) -> float:
        """From when it may migrate, which is never in the pass that starts it."""
        ran_enough_s, moved_s = running.started_s + max(self.min_run_s, 1), running.request.moved_s
        return ran_enough_s if moved_s is None else max(ran_enough_s, moved_s + self.cool_down_s)


@dataclass(frozen=True, slots=True)
class Move:
    """With placements, the task stops and they are held for it. Without, it was waiting, and starts in the target."""

    id: int
    source: str
    target: str
    cause: MoveCause
    reason: str
    placements: tuple[Placement, ...] = ()


@dataclass(frozen=True, slots=True)
class Snapshot:
    now_s: float
    nodes: tuple[Node, ...]  # closed ones too, so that a job can be told why it waits
    running: tuple[Running, ...] = ()
    waiting: tuple[Request, ...] = ()  # only those that may start: no unmet dependency, not held
    projects: Mapping[str, Project] = field(default_factory=dict)  # one not listed is `Project()`
    teams: Mapping[str, Team] = field(default_factory=dict)
    bookings: tuple[Booking, ...] = ()
    maintenance: tuple[Maintenance, ...] = ()
    promises: tuple[Promise, ...] = ()  # the last plan's; those of tasks that no longer wait are ignored
    history: "History | None" = None  # a pass only reads it
    clusters: Mapping[str, ClusterPolicy] = field(default_factory=dict)  # one not listed is `ClusterPolicy()`
    moves: tuple[Move, ...] = ()  # of tasks that are stopping for them, or that wait


@dataclass(frozen=True, slots=True)
class Policy:
    # Whether a job may start while one ahead of it is blocked.
    backfill: bool = True
    order: Literal["fair", "arrival"] = "fair"
    packing: Literal["job_mix", "best_fit"] = "job_mix"
    reserve_after_s: float | None = 86_400  # None: no protection ever becomes firm
    usage_half_life_s: float = 7 * 86_400
    fair_share_strength: float = 0.5  # the power of usage in a job's rank; 0 ignores usage
    preemption: bool = True
    min_run_s: float = 300  # no job is evicted sooner after its start
    grace_s: float = 30  # how long a victim is expected to take to leave
    least_share: float = 0.75  # of its default CPUs and memory, with which a GPU job still starts


@dataclass(frozen=True, slots=True)
class Start:
    id: int
    placements: tuple[Placement, ...]  # in rank order


@dataclass(frozen=True, slots=True)
class Eviction:
    """Stop the victim gracefully and queue it again. The beneficiary starts in a later pass."""

    victim: int
    beneficiary: int
    cause: Cause


@dataclass(frozen=True, slots=True)
class Wait:
    """Why a task waits. docs/scheduling.md lists the codes. No message holds a time or names another's job."""

    code: str
    message: str
    # The latest start by time limits, where known. The message then reads on with " by 14:20".
    start_s: float | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    starts: tuple[Start, ...]  # apply them in order
    waits: Mapping[int, Wait]  # for every waiting task that does not start
    evictions: tuple[Eviction, ...] = ()
    promises: tuple[Promise, ...] = ()  # store them together with the evictions
    moves: tuple[Move, ...] = ()  # new ones; one with no placements is among the starts
