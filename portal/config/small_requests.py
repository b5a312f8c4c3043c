"""Serves a small request in one visit to a thread. a2wsgi streams, which for a sync costs more than the sync does."""

import asyncio
import contextvars
from io import BytesIO
from typing import Any

from a2wsgi import WSGIMiddleware
from a2wsgi.wsgi import build_environ

MOST_BYTES = 65_536

_Reply = tuple[int, list[tuple[bytes, bytes]], bytes]


def is_small(scope: Any) -> bool:
    length = dict(scope["headers"]).get(b"content-length", b"")
    return bool(length.isdigit() and len(length) < 10 and int(length) <= MOST_BYTES)


async def serve_whole(pool: WSGIMiddleware, scope: Any, receive: Any, send: Any) -> None:
    """The reply is held in memory too."""
    body, message = b"", {"more_body": True}
    while message.get("more_body"):
        try:
            message = await receive()
        except TimeoutError:
            return await _send((408, [(b"connection", b"close")], b""), send)
        if message["type"] == "http.disconnect":
            return None
        body += message.get("body", b"")
    environ = build_environ(scope, BytesIO(body))  # type: ignore[arg-type]
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    return await _send(await loop.run_in_executor(pool.executor, context.run, _answer, pool.app, environ), send)


def _answer(app: Any, environ: Any) -> _Reply:
    heads = []
    chunks = app(environ, lambda status, headers, *_: heads.append((status, headers)))
    try:
        content = b"".join(chunks)
    finally:
        chunks.close()
    status, headers = heads[-1]
    encoded = [(name.lower().encode("latin-1"), value.strip().encode("latin-1")) for name, value in headers]
    return int(status[:3]), encoded, content


async def _send(reply: _Reply, send: Any) -> None:
    await send({"type": "http.response.start", "status": reply[0], "headers": reply[1]})
    await send({"type": "http.response.body", "body": reply[2]})
