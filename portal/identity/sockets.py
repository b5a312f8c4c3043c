"""From a WebSocket's handshake to an Actor."""

from collections.abc import Mapping
from typing import Any

from portal.identity.origins import from_another_site
from portal.identity.tokens import actor_for_session, actor_for_token, bearer_token
from projects.actor import Actor
from projects.scopes import Scope, has_scope


def socket_actor(scope: Mapping[str, Any]) -> Actor | None:
    """Reads the credentials afresh, so that asking again notices a sign-out or a revoked token."""
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    if token := bearer_token(headers.get("authorization", "")):
        actor = actor_for_token(token, (scope.get("client") or [None])[0])
        return actor if actor and has_scope(actor, Scope.READ) else None
    if from_another_site(scope):
        return None
    return actor_for_session(scope["session"].session_key)
