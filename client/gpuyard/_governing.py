"""The part of `Client` for roles, the audit trail and the access review. Keywords are the API's parameters."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from gpuyard._errors import ConfigError
from gpuyard._http import segment
from gpuyard._part import Part
from gpuyard._records import _Record, load
from gpuyard._reports import Day, usage_query


@dataclass(frozen=True, repr=False, eq=False)
class Member(_Record):
    username: str
    role: str
    team: str | None
    group: str | None


@dataclass(frozen=True, repr=False, eq=False)
class AuditRecord(_Record):
    id: int
    at: datetime
    actor: str
    address: str | None
    action: str
    refused: bool
    project: str | None
    target: str


@dataclass(frozen=True)
class AuditVerdict:
    checked: int
    findings: list[Mapping[str, Any]]
    head: str


class Governing(Part):
    def members(self, *, project: str | None = None, team: str | None = None) -> list[Member]:
        return [load(Member, each) for each in self._api.pages(self._members_route(project, team))]

    def set_member(self, username: str, role: str, *, project: str | None = None, team: str | None = None) -> Member:
        route = f"{self._members_route(project, team)}/{segment(username)}"
        return load(Member, self._api.send("PUT", route, {"role": role}))

    def remove_member(self, username: str, *, project: str | None = None, team: str | None = None) -> None:
        self._api.send("DELETE", f"{self._members_route(project, team)}/{segment(username)}")

    def set_platform_role(self, username: str, role: str, *, held: bool = True) -> None:
        """Give or take `operator`, `finance` or `auditor`."""
        self._api.send("PUT" if held else "DELETE", f"/users/{segment(username)}/roles/{segment(role)}")

    def set_active(self, username: str, active: bool) -> None:
        self._api.send("PATCH", f"/users/{segment(username)}", {"active": active})

    def revoke_token_of(self, username: str, token_id: int) -> None:
        self._api.send("DELETE", f"/users/{segment(username)}/tokens/{token_id}")

    def audit(self, *, start: Day = None, end: Day = None, limit: int = 100, **filters: Any) -> list[AuditRecord]:
        """The newest `limit` records that match."""
        found = self._api.pages("/audit", usage_query(start, end, limit=min(limit, 1000), **filters))
        return [load(AuditRecord, each) for each in islice(found, limit)]

    def export_audit(
        self, format: str = "csv", *, start: Day = None, end: Day = None, **filters: Any
    ) -> Iterator[bytes]:
        return self._api.stream("/audit/download", usage_query(start, end, format=format, **filters))

    def verify_audit(self, *, head: str | None = None, start: int = 1) -> AuditVerdict:
        """Has the server check the whole chain. It is intact if there are no findings."""
        parts = [self._api.get("/audit/verify", {"start": start, "head": head})]
        while parts[-1]["next"]:
            parts.append(self._api.get("/audit/verify", {"start": parts[-1]["next"], "head": head}))
        last = next((part["head"] for part in reversed(parts) if part["head"]), "")
        return AuditVerdict(sum(it["checked"] for it in parts), [it for part in parts for it in part["findings"]], last)

    def access(self, **filters: Any) -> list[Mapping[str, Any]]:
        """Each account with its roles, tokens and flags, as the API gives it."""
        return list(self._api.pages("/access", filters))

    def export_access(self, format: str = "csv", **filters: Any) -> Iterator[bytes]:
        return self._api.stream("/access/download", {"format": format, **filters})

    def finish_access_review(self, *, project: str | None = None, team: str | None = None, note: str = "") -> None:
        """With neither a project nor a team, of the whole platform."""
        given = {"project": project, "team": team, "note": note}
        self._api.send("POST", "/access/reviews", {key: value for key, value in given.items() if value})

    def _members_route(self, project: str | None, team: str | None) -> str:
        if project and team:
            raise ConfigError("Name a project or a team, not both.", code="invalid")
        return f"/teams/{segment(team)}/members" if team else f"{self._project_route(project)}/members"
