"""A browser sends its cookies with any site's WebSocket, so every handshake's origin is checked."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from portal.identity.tokens import bearer_token

Application = Callable[[Any, Any, Any], Awaitable[None]]


def from_another_site(scope: Mapping[str, Any]) -> bool:
    headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
    # A page can neither leave the origin out nor add a token, so either shows a program, which has no one's cookies.
    if "origin" not in headers or bearer_token(headers.get("authorization", "")):
        return False
    try:
        origin = urlsplit(headers["origin"].lower())
    except ValueError:
        return True
    schemes = ("https",) if scope.get("scheme") == "wss" else ("http", "https")  # A proxy may have ended the TLS.
    return origin.scheme not in schemes or origin.netloc != headers.get("host", "").lower()


def own_pages_only(sockets: Application) -> Application:
    async def checked(scope: Any, receive: Any, send: Any) -> None:
        if from_another_site(scope):
            await receive()
            await send({"type": "websocket.close"})
        else:
            await sockets(scope, receive, send)

    return checked
