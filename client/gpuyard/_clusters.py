"""The part of `Client` for clusters, and for jobs' moves between them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gpuyard._http import segment
from gpuyard._part import Part
from gpuyard._records import _Record, load


@dataclass(frozen=True, repr=False, eq=False)
class ClusterProblem(_Record):
    code: str
    cause: str
    fix: str
    warning: bool
    node: str


@dataclass(frozen=True, repr=False, eq=False)
class Cluster(_Record):
    name: str
    description: str
    kinds: list[str]
    nodes: int
    nodes_ready: int
    gpus: float
    gpus_free: float
    running: int
    load: float | None
    others: dict[str, float]
    problems: tuple[ClusterProblem, ...]
    storages: list[str]
    overflow: bool
    takes_moves: bool
    move_waiting_at: int | None
    move_waiting_after_s: int
    migrate_at: int | None
    migrate_to_save: int | None
    min_run_s: int
    cool_down_s: int


@dataclass(frozen=True, repr=False, eq=False)
class Enrolment(_Record):
    cluster: str
    token: str
    expires_at: datetime
    command: str
    kubernetes_command: str


@dataclass(frozen=True, repr=False, eq=False)
class Move(_Record):
    id: int
    job: int
    task: int | None
    source: str
    target: str
    was_running: bool
    cause: str
    reason: str
    state: str
    at: datetime


class Clusters(Part):
    def clusters(self) -> list[Cluster]:
        return [load(Cluster, cluster) for cluster in self._list("/clusters")]

    def cluster(self, name: str) -> Cluster:
        return load(Cluster, self._api.get(f"/clusters/{segment(name)}"))

    def create_cluster(self, name: str, **settings: Any) -> Cluster:
        """Takes the fields of `Cluster` from `storages` on, and `description`."""
        return load(Cluster, self._api.send("POST", "/clusters", {"name": name, **settings}))

    def change_cluster(self, name: str, /, **changes: Any) -> Cluster:
        return load(Cluster, self._api.send("PATCH", f"/clusters/{segment(name)}", changes))

    def delete_cluster(self, name: str) -> None:
        """Only when it has no agent."""
        self._api.send("DELETE", f"/clusters/{segment(name)}")

    def create_enrolment_token(self, cluster: str) -> Enrolment:
        """It joins one host, or one Kubernetes agent."""
        return load(Enrolment, self._api.send("POST", f"/clusters/{segment(cluster)}/enrolment-tokens"))

    def move(self, job_id: int, cluster: str, *, task: int | None = None, reason: str = "") -> Move:
        """For operators. A running job is stopped, and starts again there. `task` is an index of an array."""
        asked = {"cluster": cluster, "reason": reason} | ({} if task is None else {"task": task})
        return load(Move, self._api.send("POST", f"/jobs/{segment(job_id)}/move", asked))

    def moves(self, *, cluster: str | None = None, job: int | None = None, limit: int = 50) -> list[Move]:
        """The latest first."""
        query = {"cluster": cluster, "job": job, "limit": limit}
        return [load(Move, move) for move in self._api.get("/moves", query)["results"]]
