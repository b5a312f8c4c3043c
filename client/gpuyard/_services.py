"""The part of `Client` that deals with inference services. A service's id is its job's."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gpuyard._config import StrPath
from gpuyard._errors import WaitTimeoutError
from gpuyard._http import OUTAGE_PATIENCE_S, segment
from gpuyard._part import Part
from gpuyard._records import _Record, load

_PAUSE_S = 0.5


@dataclass(frozen=True, repr=False, eq=False)
class Replica(_Record):
    number: int
    revision: int
    state: str
    detail: str
    nodes: list[str]
    load: float | None
    started_at: datetime | None


@dataclass(frozen=True, repr=False, eq=False)
class Revision(_Record):
    number: int
    state: str
    image: str
    author: str
    created_at: datetime
    failure: str


@dataclass(frozen=True, repr=False, eq=False)
class Service(_Record):
    id: int
    state: str
    message: str
    url: str | None
    revision: int
    rollout: str | None
    min_replicas: int
    max_replicas: int
    wanted: int
    ready: int
    load: float | None
    replicas: tuple[Replica, ...]
    revisions: tuple[Revision, ...]

    @property
    def steady(self) -> bool:
        """Whether all its replicas are ready, and run the revision that was asked for."""
        return self.state == "running" and self.rollout is None and self.ready >= self.wanted


class Services(Part):
    def service(self, job_id: int) -> Service:
        return load(Service, self._api.get(_route(job_id)))

    def update_service(
        self, job_id: int, job: Mapping[str, Any] | StrPath | bytes, *, folder: StrPath | None = None
    ) -> Service:
        """Begin a rolling update to a job, given as to `submit`. With no `folder`, it keeps the one that it has."""
        from gpuyard._submit import read_job_file, update

        content = job if isinstance(job, Mapping | bytes) else read_job_file(job)
        return load(Service, update(self._api, self._config, job_id, content, folder=folder))

    def scale_service(self, job_id: int, replicas: int | str | None = None, **settings: Any) -> Service:
        """`replicas` is a number, or a range such as "1-4". `settings` are other keys of the `service` section."""
        changes = settings if replicas is None else settings | {"replicas": replicas}
        return load(Service, self._api.send("PATCH", _route(job_id), changes))

    def roll_back_service(self, job_id: int, revision: int | None = None) -> Service:
        """By default, to the last other revision that served."""
        return load(Service, self._api.send("POST", f"{_route(job_id)}/rollback", {"revision": revision}))

    def wait_for_service(
        self, job_id: int, *, timeout_s: float | None = None, tell: Callable[[Service], None] | None = None
    ) -> Service:
        """The service once it is steady, its update has been halted, or it has ended. `tell` gets each look at it."""
        deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        while True:
            patience_s = min(OUTAGE_PATIENCE_S, deadline - time.monotonic())
            service = load(Service, self._api.get(_route(job_id), patience_s=patience_s))
            if tell:
                tell(service)
            if service.steady or service.rollout == "halted" or service.state in ("succeeded", "failed", "cancelled"):
                return service
            if time.monotonic() >= deadline:
                raise WaitTimeoutError(f"Service {job_id} is not steady after {timeout_s:g} s. {service.message}")
            time.sleep(_PAUSE_S)


def _route(job_id: int) -> str:
    return f"/jobs/{segment(job_id)}/service"
