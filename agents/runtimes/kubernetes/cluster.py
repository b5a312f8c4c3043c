"""What all parts of the agent share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from agents.protocol import MemberReading
from agents.runtimes.kubernetes.api import Api, Json
from agents.runtimes.kubernetes.cache import Cache
from agents.runtimes.kubernetes.options import ClusterOptions
from agents.runtimes.kubernetes.problems import Problems
from agents.server import Server

if TYPE_CHECKING:
    from agents.runtimes.kubernetes.fences import Fences
    from agents.runtimes.kubernetes.roster import Roster
    from agents.runtimes.kubernetes.storage import ClusterStorage

OWNER_LABEL = "gpuyard.io/owner"
MEMBER_LABEL = "gpuyard.io/member"


@dataclass
class Cluster:
    api: Api
    pods: Cache  # of every namespace; of other people's, only what tells their load
    nodes: Cache
    problems: Problems
    options: ClusterOptions
    server: Server
    state: Path
    name: str  # the agent's, and its cluster's on the server
    totals: Callable[[int], MemberReading | None] = lambda member_id: None
    # These are made from the rest.
    fences: "Fences" = field(init=False)
    storage: "ClusterStorage" = field(init=False)
    roster: "Roster" = field(init=False)

    @property
    def owner(self) -> str:
        return self.options.namespace


def is_ours(pod: Json, owner: str) -> bool:
    """Anyone may copy a label, so the namespace must be one of GPUyard's too."""
    metadata = pod["metadata"]
    labelled = (metadata.get("labels") or {}).get(OWNER_LABEL) == owner
    return labelled and metadata.get("namespace", "").startswith("gpuyard-")


def member_of(pod: Json, owner: str) -> int | None:
    number = (pod["metadata"].get("labels") or {}).get(MEMBER_LABEL, "")
    return int(number) if number.isdecimal() and is_ours(pod, owner) else None
