"""The part of `Client` that says what jobs may connect to, and where their images may come from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuyard._part import Part
from gpuyard._records import _Record, load


@dataclass(frozen=True, repr=False, eq=False)
class EgressPolicy(_Record):
    mode: str
    allow: list[str]
    floor_mode: str
    floor_allow: list[str]


@dataclass(frozen=True, repr=False, eq=False)
class Isolation(_Record):
    floor_mode: str
    floor_allow: list[str]
    opened: list[str]
    closed: list[str]
    registries: list[str]


class Isolating(Part):
    def egress(self, *, project: str | None = None) -> EgressPolicy:
        return load(EgressPolicy, self._api.get(f"{self._project_route(project)}/egress"))

    def set_egress(self, mode: str, allow: Sequence[str] = (), *, project: str | None = None) -> EgressPolicy:
        """`mode` is open, none or allow-list. A destination is like `pypi.org:443` or `10.2.0.0/16`."""
        policy = {"mode": mode, "allow": [allow] if isinstance(allow, str) else list(allow)}
        return load(EgressPolicy, self._api.send("PUT", f"{self._project_route(project)}/egress", policy))

    def isolation(self) -> Isolation:
        """For operators and auditors."""
        return load(Isolation, self._api.get("/isolation"))

    def change_isolation(self, **changes: Any) -> Isolation:
        """Takes any of the fields of `Isolation`. A list replaces the one before."""
        return load(Isolation, self._api.send("PATCH", "/isolation", changes))
