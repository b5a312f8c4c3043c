"""What the agent of a Kubernetes cluster says beyond what a host's does."""

import hashlib
from typing import Annotated

from pydantic import Field

from agents.protocol.base import Count, Label, Message, Name, Sentence

MAX_PROBLEMS = 50
MAX_CLUSTER_NODES = 10_000
OUT_OF_TOUCH = "Its agent is out of touch with the cluster's API server."
TAINTED = "It has the taint"  # how a node's `closed` begins, if that is the reason


class Problem(Message):
    code: Label
    cause: Sentence
    fix: Sentence
    warning: bool = False  # jobs run all the same
    node: Label = ""  # the only one that it concerns


class Others(Message):
    """What the pods of other people have asked of a node."""

    pods: Count = 0
    cpu_milli: Count = 0
    memory_mib: Count = 0
    gpus: Annotated[dict[Label, Count], Field(max_length=64)] = {}  # by kind of slot


class NodeStatus(Message):
    holder: Label  # as in `ClusterReport`
    closed: Label = ""  # why it takes no new job, though nothing is wrong with it
    # Its kubelet is silent, or it was deleted. The sync then does not count as a sign of life.
    unreachable: bool = False
    others: Others = Others()


class ClusterReport(Message):
    """Comes every few seconds, even from an agent that knows no node."""

    holder: Label  # this process
    leads: bool = False  # it holds the cluster's lease, so the server refuses the syncs of any other
    # All that it speaks for. None while it cannot tell: the nodes then take no job, and are not declared lost.
    nodes: Annotated[list[Name], Field(max_length=MAX_CLUSTER_NODES)] | None = None
    problems: Annotated[list[Problem], Field(max_length=MAX_PROBLEMS)] = []
    version: Label = ""  # of Kubernetes


class ClusterReply(Message):
    report_every_s: float = 5


def node_name(agent: str, own_name: str) -> str:
    """Kubernetes allows longer names than the pool does, and none with an underscore."""
    name = f"{agent}.{own_name}"
    return name if len(name) <= 128 else f"{name[:115]}_{hashlib.sha256(own_name.encode()).hexdigest()[:12]}"


def slot_name(node: str, kind: str, number: int) -> str:
    """A kind is the name of a resource without its vendor: gpu, gpu.shared or mig-1g.10gb."""
    return f"{node}:{kind}:{number}"


def kind_of_slot(slot: str) -> str:
    return slot.partition(":")[2].partition(":")[0]
