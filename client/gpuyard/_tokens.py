"""The part of `Client` that manages tokens and service accounts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any

from gpuyard._http import segment
from gpuyard._part import Part
from gpuyard._records import _Record, load


@dataclass(frozen=True, repr=False, eq=False)
class Token(_Record):
    id: int
    name: str
    hint: str
    scopes: list[str] | None  # None for all that its account may do.
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None
    last_used_from: str | None
    token: str | None = field(repr=False)  # Only just after it is made.


@dataclass(frozen=True, repr=False, eq=False)
class ServiceAccount(_Record):
    name: str
    username: str
    role: str | None
    active: bool
    tokens: tuple[Token, ...]


@dataclass(frozen=True, repr=False, eq=False)
class NewServiceAccount(_Record):
    name: str
    username: str
    role: str
    scopes: list[str] | None
    expires_at: datetime | None
    token: str = field(repr=False)


class Tokens(Part):
    def tokens(self) -> list[Token]:
        return [load(Token, token) for token in self._api.pages("/tokens")]

    def create_token(
        self,
        name: str,
        *,
        scopes: Sequence[str] | None = None,
        days: float | None = 90,
        service_account: str | None = None,
        project: str | None = None,
    ) -> Token:
        """For the caller, or for a service account. With `days=None` it never expires."""
        route = self._tokens_route(service_account, project)
        return load(Token, self._api.send("POST", route, {"name": name} | _limits(scopes, days)))

    def revoke_token(self, token_id: int, *, service_account: str | None = None, project: str | None = None) -> None:
        self._api.send("DELETE", f"{self._tokens_route(service_account, project)}/{segment(token_id)}")

    def service_accounts(self, *, project: str | None = None) -> list[ServiceAccount]:
        return [load(ServiceAccount, account) for account in self._api.pages(self._accounts_route(project))]

    def create_service_account(
        self,
        name: str,
        *,
        role: str = "member",
        scopes: Sequence[str] | None = None,
        days: float | None = 90,
        project: str | None = None,
    ) -> NewServiceAccount:
        """`scopes` and `days` are those of its first token."""
        body = {"name": name, "role": role} | _limits(scopes, days)
        return load(NewServiceAccount, self._api.send("POST", self._accounts_route(project), body))

    def retire_service_account(self, name: str, *, project: str | None = None) -> None:
        self._api.send("DELETE", f"{self._accounts_route(project)}/{segment(name)}")

    def _accounts_route(self, project: str | None) -> str:
        return f"{self._project_route(project)}/service-accounts"

    def _tokens_route(self, account: str | None, project: str | None) -> str:
        return "/tokens" if account is None else f"{self._accounts_route(project)}/{segment(account)}/tokens"


def _limits(scopes: Sequence[str] | None, days: float | None) -> dict[str, Any]:
    expires_at = None if days is None else (datetime.now(timezone.utc) + timedelta(days=days)).isoformat()
    return {"expires_at": expires_at, "scopes": [scopes] if isinstance(scopes, str) else scopes}
