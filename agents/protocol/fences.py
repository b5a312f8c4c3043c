"""What a Kubernetes cluster's agent builds around each project's pods."""

from typing import Annotated

from pydantic import Field

from agents.protocol.base import Label, Message
from agents.protocol.network import NetworkRules

MAX_FENCES = 10_000


class FencesRequest(Message):
    projects: Annotated[list[Label], Field(max_length=MAX_FENCES)] = []


class Ceiling(Message):
    """The most that a project may hold in the cluster, by its quotas and its team's. What it omits has no limit."""

    devices: dict[str, int] = {}  # by kind of slot, such as gpu or mig-1g.10gb
    cpu_milli: int | None = None
    memory_mib: int | None = None


class FencesReply(Message):
    """Leaves out any project that never had a member on the agent's nodes."""

    ceilings: dict[str, Ceiling] = {}
    network: NetworkRules = NetworkRules()
