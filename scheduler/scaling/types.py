"""What goes into a decision on node pools, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from math import inf
from typing import Literal

from scheduler.core.types import Node

# The reasons of a task that no node in service could run.
NO_NODE = ("never", "unavailable")
Obstacle = Literal["", "maximum", "hosts", "cap", "failing", "cluster", "cooldown", "threshold"]


@dataclass(frozen=True, slots=True)
class Present:
    """A node that a pool has. It is in the snapshot under this name."""

    name: str
    idle_s: float = 0
    draining: bool = False  # by the pool's own decision
    kept: bool = False  # an operator has taken it in hand, or something on it is not ours to end
    broken: bool = False  # lost or unhealthy


@dataclass(frozen=True, slots=True)
class Thresholds:
    """Any one that is reached will do. None is never reached."""

    waiting_jobs: int | None = 1
    forecast_wait_s: float | None = None
    utilisation: float | None = None  # from 0 to 1
    waiting_cost: Decimal | None = None  # an hour


@dataclass(frozen=True, slots=True)
class Group:
    """A node pool as it stands."""

    name: str
    template: Node
    hourly_cost: Decimal
    max_nodes: int
    min_nodes: int = 0
    acts: bool = True  # False if it only recommends
    idle_s: float = 600
    thresholds: Thresholds = Thresholds()
    present: tuple[Present, ...] = ()
    coming: int = 0
    unsent: int = 0  # those of the coming that the provider has not heard of
    going: int = 0
    spare_hosts: int | None = None  # None where the provider makes new ones
    cooling: bool = False
    failing: bool = False
    cut_off: bool = False  # new nodes could not be seen to join
    unspent: Decimal | None = None  # of its cap


@dataclass(frozen=True, slots=True)
class Outlook:
    """What is known of the waiting tasks, by id, and of the month."""

    starts_s: Mapping[int, float] = field(default_factory=dict)  # as forecast
    hourly: Mapping[int, Decimal] = field(default_factory=dict)  # what it would be billed
    month_left_s: float = inf


@dataclass(slots=True)
class Verdict:
    add: int = 0
    take_back: list[str] = field(default_factory=list)
    growth_reason: str = ""
    withdraw: int = 0  # unsent requests
    withdrawal_reason: str = ""
    drain: dict[str, str] = field(default_factory=dict)  # by node, with the reason
    obstacle: Obstacle = ""  # why it adds fewer nodes than are wanted
    wanting: int = 0  # the waiting tasks that its nodes could run
    awaited_by: set[int] = field(default_factory=set)  # those that start on the nodes that are on their way
