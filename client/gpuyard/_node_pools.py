"""The part of `Client` for node pools. All of it is for operators."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from gpuyard._http import segment
from gpuyard._part import Part
from gpuyard._records import _Record, load


@dataclass(frozen=True, repr=False, eq=False)
class ProviderProblem(_Record):
    cause: str
    fix: str


@dataclass(frozen=True, repr=False, eq=False)
class NodePool(_Record):
    name: str
    status: str
    nodes_up: int
    nodes_coming: int
    nodes_draining: int
    nodes_going: int
    spent: Decimal
    problems: tuple[ProviderProblem, ...]
    secret: str | None = field(repr=False)  # the webhook's, only when it has just been made
    cluster: str
    mode: str
    gpus: int
    gpu_model: str
    gpu_memory_gib: int | None
    cuda_version: str
    cpus: int
    memory_gib: int
    fabric: str
    storages: list[str]
    simulated: bool
    hourly_cost: Decimal
    min_nodes: int
    max_nodes: int
    monthly_cap: Decimal | None
    cooldown_s: int
    idle_s: int
    arrive_within_s: int
    waiting_jobs: int | None
    forecast_wait_s: int | None
    utilisation_percent: int | None
    waiting_cost: Decimal | None
    joining: str
    hosts: list[str]
    program: str
    url: str


@dataclass(frozen=True, repr=False, eq=False)
class PoolNode(_Record):
    id: int
    name: str
    stage: str
    asked_at: datetime
    arrived_at: datetime | None
    idle_since: datetime | None
    ended_at: datetime | None
    fault: str


@dataclass(frozen=True, repr=False, eq=False)
class ScalingDecision(_Record):
    id: int
    at: datetime
    step: str
    count: int
    nodes: list[str]
    reason: str
    recommended: bool


class NodePools(Part):
    def node_pools(self) -> list[NodePool]:
        return [load(NodePool, pool) for pool in self._list("/node-pools")]

    def node_pool(self, name: str) -> NodePool:
        return load(NodePool, self._api.get(_path(name)))

    def create_node_pool(self, name: str, **settings: Any) -> NodePool:
        """Takes the fields of `NodePool` from `cluster` on. It needs cpus, memory_gib, hourly_cost and max_nodes."""
        return load(NodePool, self._api.send("POST", "/node-pools", {"name": name, **_plain(settings)}))

    def change_node_pool(self, name: str, /, **changes: Any) -> NodePool:
        return load(NodePool, self._api.send("PATCH", _path(name), _plain(changes)))

    def delete_node_pool(self, name: str) -> None:
        self._api.send("DELETE", _path(name))

    def retry_node_pool(self, name: str) -> NodePool:
        """Ends the rest that follows a failure of its provider."""
        return load(NodePool, self._api.send("POST", f"{_path(name)}/retry"))

    def replace_node_pool_secret(self, name: str) -> NodePool:
        return load(NodePool, self._api.send("POST", f"{_path(name)}/secret"))

    def pool_nodes(self, name: str, *, released: bool = False) -> list[PoolNode]:
        query = {"limit": 1000, "released": str(released).lower()}
        return [load(PoolNode, node) for node in self._api.pages(f"{_path(name)}/nodes", query)]

    def mark_pool_node_gone(self, name: str, node_id: int) -> None:
        """For one that its provider fails to release."""
        self._api.send("POST", f"{_path(name)}/nodes/{segment(node_id)}/gone")

    def scaling_decisions(self, name: str, *, limit: int = 50) -> list[ScalingDecision]:
        """The latest first."""
        found = self._api.get(f"{_path(name)}/decisions", {"limit": limit})["results"]
        return [load(ScalingDecision, decision) for decision in found]


def _path(name: str) -> str:
    return f"/node-pools/{segment(name)}"


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return {key: str(value) if isinstance(value, Decimal) else value for key, value in values.items()}
