"""A WebSocket to the API server, whose messages each begin with the number of a channel.

The official client shakes hands, with its credentials, TLS settings and proxy. Its readers are not used: they buffer
without bound, wait for ever, swap a method of the shared client, and drop what is unread when a port closes.
"""

import json
import select
import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast
from urllib.parse import urlencode

import websocket
from kubernetes.stream.ws_client import create_websocket, get_websocket_url
from websocket import ABNF, frame_buffer

from agents import clock

Result = TypeVar("Result")

HANDSHAKE_S = 30
PING_EVERY_S = 20  # A load balancer in front of the API server drops a quiet connection.
BLOCK_BYTES = 2**15


class StreamError(OSError):
    """The pod was not reached, or the line to it broke. `status` is that of the API server's refusal, if any."""

    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.status = status


class Channels:
    """One thread may receive while others send, and any may close. Nothing is read before it is asked for."""

    def __init__(self, configuration: Any, route: str, query: Sequence[tuple[str, str]], protocol: str) -> None:
        self._socket = _shake_hands(configuration, f"{route}?{urlencode(query)}", protocol)
        self._socket.setblocking(False)
        self._frames = frame_buffer(self._read, skip_utf8_validation=True)
        self._in_use = threading.Lock()  # OpenSSL cannot read and write at once.
        self._sending = threading.Lock()
        self._closed = False
        self._channel = 0
        self._moved_at = clock.now()
        self.patience_s: float | None = None  # while nothing moves in either direction

    def send(self, channel: int, data: bytes) -> None:
        self._moved_at = clock.now()
        for at in range(0, len(data), BLOCK_BYTES):
            with self._sending:
                self._write(ABNF.OPCODE_BINARY, bytes([channel]) + data[at : at + BLOCK_BYTES])
            self._moved_at = clock.now()

    def receive(self) -> tuple[int, bytes] | None:
        """None once the other side has closed."""
        self._moved_at = clock.now()
        while True:
            try:
                frame = self._frames.recv_frame()
            except EOFError:
                return None
            except websocket.WebSocketException as error:
                raise StreamError(f"The cluster's API server sent something that makes no sense: {error}") from None
            data = cast(bytes, frame.data)
            if frame.opcode == ABNF.OPCODE_CLOSE:
                return None
            if frame.opcode == ABNF.OPCODE_PING:
                self._slip_in(ABNF.OPCODE_PONG, data)
            elif frame.opcode != ABNF.OPCODE_PONG:
                if frame.opcode != ABNF.OPCODE_CONT and data:
                    self._channel, data = data[0], data[1:]
                if data:
                    return self._channel, data

    def close(self) -> None:
        self._closed = True
        with self._in_use, suppress(OSError):
            try:
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # Wakes whoever waits.
            finally:
                self._socket.close()

    def _slip_in(self, opcode: int, data: bytes) -> None:
        """The reader must never wait for a writer, who may be waiting for it."""
        if self._sending.acquire(blocking=False):
            with suppress(OSError):
                if self._ready(select.POLLOUT, 0):
                    self._write(opcode, data)
            self._sending.release()

    def _read(self, size: int) -> bytes:
        if not (data := self._patiently(lambda: self._socket.recv(size), select.POLLIN)):
            raise EOFError
        return data

    def _write(self, opcode: int, data: bytes) -> None:
        rest = memoryview(ABNF.create_frame(data, opcode).format())

        def send_some() -> int:
            return self._socket.send(rest)

        while rest:
            rest = rest[self._patiently(send_some, select.POLLOUT) :]

    def _patiently(self, step: Callable[[], Result], event: int) -> Result:
        pinged = clock.now()
        while True:
            try:
                with self._in_use:
                    if self._closed:
                        raise ConnectionAbortedError("it was closed")
                    return step()
            except ssl.SSLWantReadError:
                awaited = select.POLLIN
            except ssl.SSLWantWriteError:
                awaited = select.POLLOUT
            except BlockingIOError:
                awaited = event
            except OSError as error:
                raise StreamError(f"The line to the pod broke: {error.strerror or error}") from None
            if self._ready(awaited, 1):
                continue
            if self.patience_s is not None and clock.now() - self._moved_at > self.patience_s:
                raise StreamError(f"The pod gave no answer within {self.patience_s:g} s")
            if event == select.POLLIN and clock.now() - pinged > PING_EVERY_S:
                pinged = clock.now()
                self._slip_in(ABNF.OPCODE_PING, b"")

    def _ready(self, event: int, timeout_s: float) -> bool:
        if (descriptor := self._socket.fileno()) < 0:
            return True
        waiting = select.poll()
        waiting.register(descriptor, event)
        return bool(waiting.poll(timeout_s * 1_000))


def _shake_hands(configuration: Any, route: str, protocol: str) -> socket.socket:
    websocket.setdefaulttimeout(HANDSHAKE_S)  # The client offers no other way.
    try:
        headers = {it["key"]: it["value"] for it in configuration.auth_settings().values() if it["value"]}
        url = get_websocket_url(configuration.host.rstrip("/") + route)
        connection: socket.socket = create_websocket(
            configuration, url, headers | {"sec-websocket-protocol": protocol}
        ).sock
    except websocket.WebSocketBadStatusException as error:
        raise StreamError(f"The cluster refused: {_reason(error)}", error.status_code) from None
    except (OSError, websocket.WebSocketException) as error:
        raise StreamError(f"The cluster's API server does not answer: {error}") from None
    return connection


def _reason(error: websocket.WebSocketBadStatusException) -> str:
    text = (error.resp_body or b"").decode(errors="replace").strip()
    with suppress(ValueError, KeyError, TypeError):
        text = str(json.loads(text)["message"])
    return text[:500].rstrip(".") or f"status {error.status_code}"
