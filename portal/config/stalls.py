"""A request holds a thread while it waits for its client, so a client that falls silent must be dropped."""

import asyncio
import threading
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

STALL_S = 120


async def serve_unless_stalled(app: Any, scope: Any, receive: Any, send: Any, stall_s: float = STALL_S) -> None:
    """Neither uvicorn nor a2wsgi limits these waits, and a laptop that goes to sleep closes no connection."""
    gone = threading.Event()

    async def receive_in_time() -> Any:
        async with asyncio.timeout(stall_s):  # Its error is an OSError, which Django takes for a cut-off request.
            return await receive()

    async def send_in_time(message: Any) -> None:
        # The rest is discarded, since a2wsgi's thread would wait for ever on a sender that has raised.
        if not gone.is_set():
            try:
                async with asyncio.timeout(stall_s):
                    await send(message)
            except TimeoutError:
                gone.set()

    async def notice_leaving() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        gone.set()

    # uvicorn drops what is sent to a client that has left, and says so only to whoever asks for more of the request.
    has_body = any(name == b"content-length" for name, _ in scope["headers"])
    watch = asyncio.create_task(notice_leaving()) if scope["path"].endswith("/download") and not has_body else None
    try:
        await app({**scope, "client_gone": gone}, receive_in_time, send_in_time)
    finally:
        if watch:
            watch.cancel()


def while_wanted(environ: Mapping[str, Any], chunks: Iterator[bytes]) -> Iterator[bytes]:
    """For a reply that is costly to make: it ends when its client has left."""
    gone = environ.get("asgi.scope", {}).get("client_gone") or threading.Event()
    return takewhile(lambda _: not gone.is_set(), chunks)
