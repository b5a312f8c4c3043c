"""What the SDK returns: read-only snapshots of the API's replies."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeVar, get_args, get_origin

R = TypeVar("R", bound="_Record")


@dataclass(frozen=True, repr=False, eq=False)
class _Record:
    """It compares and prints as a dataclass does. Generating that code for each kind would slow every command."""

    # The whole reply, so that fields which a newer server adds are within reach.
    raw: Mapping[str, Any] = field(repr=False, compare=False)

    def __repr__(self) -> str:
        shown = ", ".join(f"{it.name}={getattr(self, it.name)!r}" for it in fields(self) if it.repr)
        return f"{type(self).__qualname__}({shown})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Record) or type(other) is not type(self):
            return NotImplemented
        return self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash(self._compared())

    def _compared(self) -> tuple[Any, ...]:
        return tuple(getattr(self, it.name) for it in fields(self) if it.compare)


@dataclass(frozen=True, repr=False, eq=False)
class TimeRange(_Record):
    """Four times in five, the real moment falls between `early` and `late`."""

    early: datetime
    likely: datetime
    late: datetime


@dataclass(frozen=True, repr=False, eq=False)
class Forecast(_Record):
    start: TimeRange | None
    finish: TimeRange | None
    learned: bool
    made_at: datetime


@dataclass(frozen=True, repr=False, eq=False)
class Job(_Record):
    id: int
    name: str
    project: str
    owner: str
    simulated: bool
    state: str
    reason: str
    message: str
    exit_code: int | None
    cost: Decimal
    currency: str
    url: str
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    queue: str
    preemptible: bool
    start_by: datetime | None
    ceiling: Decimal | None
    forecast: Forecast | None
    service_url: str | None

    @property
    def ended(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled")


@dataclass(frozen=True, repr=False, eq=False)
class Event(_Record):
    at: datetime
    state: str
    reason: str
    message: str


@dataclass(frozen=True, repr=False, eq=False)
class LogLine(_Record):
    seq: int
    rank: int
    task: int | None
    stream: str
    text: str
    error: bool = False


@dataclass(frozen=True, repr=False, eq=False)
class Output(_Record):
    path: str
    size: int
    sha256: str


@dataclass(frozen=True, repr=False, eq=False)
class Gpu(_Record):
    uuid: str
    model: str
    memory_mib: int | None
    mig_profile: str | None
    claimed: float
    out_of_service: str
    taken: bool = False  # by a Kubernetes pod that is not the pool's


@dataclass(frozen=True, repr=False, eq=False)
class Node(_Record):
    name: str
    state: str
    simulated: bool
    runtime: str
    cpus: float
    cpus_free: float
    memory_mib: int
    memory_mib_free: int
    gpus: tuple[Gpu, ...]
    rack: str
    fabric: str
    degraded: bool
    cluster: str = ""


@dataclass(frozen=True, repr=False, eq=False)
class Usage(_Record):
    cost: Decimal
    currency: str
    gpu_seconds: float
    cpu_hours: float
    ram_gib_hours: float


@dataclass(frozen=True, repr=False, eq=False)
class User(_Record):
    username: str
    operator: bool
    projects: list[str]


@dataclass(frozen=True, repr=False, eq=False)
class Project(_Record):
    slug: str
    name: str
    default_image: str


@dataclass(frozen=True, repr=False, eq=False)
class Secret(_Record):
    name: str


@dataclass(frozen=True, repr=False, eq=False)
class Volume(_Record):
    name: str
    storage: str
    encrypted: bool = False
    quota_bytes: int | None = None
    used_bytes: int | None = None  # None until it is measured
    over_quota: bool = False
    measured_at: datetime | None = None


@dataclass(frozen=True, repr=False, eq=False)
class VolumeFile(_Record):
    name: str
    kind: str  # folder, file, link or other
    size: int | None
    modified_at: datetime
    executable: bool


@dataclass(frozen=True, repr=False, eq=False)
class Queue(_Record):
    name: str
    priority: int
    default_time_limit_s: int
    max_time_limit_s: int | None
    is_default: bool
    preemptible: bool
    restricted: bool
    teams: list[str] | None
    projects: list[str] | None


@dataclass(frozen=True, repr=False, eq=False)
class Policy(_Record):
    share_gpus: bool
    preemption: bool
    min_run_s: int
    reserve_after_s: int
    usage_half_life_s: int
    max_reservation_s: int


@dataclass(frozen=True, repr=False, eq=False)
class Quota(_Record):
    id: int
    team: str | None
    project: str | None
    resource: str
    gpu_model: str
    mig_profile: str
    guarantee: float
    ceiling: float | None
    starts_at: datetime | None
    ends_at: datetime | None


@dataclass(frozen=True, repr=False, eq=False)
class Holding(_Record):
    resource: str
    gpu_model: str
    mig_profile: str
    guarantee: float
    ceiling: float | None
    used: float
    borrowed: float
    idle: float


@dataclass(frozen=True, repr=False, eq=False)
class Standing(_Record):
    team: str | None
    project: str | None
    weight: float
    entitled_share: float
    recent_share: float
    holdings: tuple[Holding, ...]
    user_weights: Mapping[str, float]


@dataclass(frozen=True, repr=False, eq=False)
class Reservation(_Record):
    id: int
    state: str
    starts_at: datetime
    ends_at: datetime
    note: str
    nodes: list[str]
    project: str
    resources: Mapping[str, Any]
    simulated: bool
    trouble: str


@dataclass(frozen=True, repr=False, eq=False)
class Maintenance(_Record):
    id: int
    state: str
    starts_at: datetime
    ends_at: datetime
    note: str
    nodes: list[str]
    jobs_in_the_way: list[int] | None


@dataclass(frozen=True, repr=False, eq=False)
class QuotedCost(_Record):
    expected: Decimal | None
    ceiling: Decimal | None
    per_hour: Decimal
    unpriced: bool


@dataclass(frozen=True, repr=False, eq=False)
class QuoteOption(_Record):
    key: str
    label: str
    summary: str
    gpu_model: str | None
    mig_profile: str
    preemptible: bool
    as_asked: bool
    change: Mapping[str, Any]
    cost: QuotedCost
    start: TimeRange | None
    starts_now: bool
    finish: TimeRange | None
    budget_left: Decimal | None
    obstacle: str
    orderable: bool
    cheapest: bool
    soonest: bool
    cluster: str | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Suggestion(_Record):
    text: str
    change: Mapping[str, Any]
    option: QuoteOption


@dataclass(frozen=True, repr=False, eq=False)
class Quote(_Record):
    id: str
    project: str
    currency: str
    simulated: bool
    options: tuple[QuoteOption, ...]
    as_written: QuoteOption
    suggestions: tuple[Suggestion, ...]
    budget_left: Decimal | None
    learned: bool
    notes: list[str]
    made_at: datetime
    plans_age_s: float


def load(kind: type[R], reply: Mapping[str, Any]) -> R:
    values = {name: _convert(spec.type, reply.get(name)) for name, spec in kind.__dataclass_fields__.items()}
    return kind(**values | {"raw": reply})


def _convert(kind: object, value: Any) -> Any:
    if value is None:
        return None
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
    if kind is Decimal:
        return Decimal(value)
    if kind is float:
        return float(value)
    if kind is datetime:
        return datetime.fromisoformat(value.replace("Z", "+00:00"))  # Python 3.10 does not read the Z.
    if get_origin(kind) is tuple:
        return tuple(load(get_args(kind)[0], item) for item in value)
    if isinstance(kind, type) and get_origin(kind) is None and issubclass(kind, _Record):
        return load(kind, value)
    return value
