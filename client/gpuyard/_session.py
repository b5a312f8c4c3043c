"""A WebSocket into a running job. Each message is a channel's byte, and then its data."""

import json
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from gpuyard._config import LOOPBACK, Config
from gpuyard._errors import ApiError, AuthenticationError, ConfigError, NotFoundError, UnavailableError
from gpuyard._http import segment
from gpuyard._trust import ADVICE, tls_context

INPUT, OUTPUT, ERRORS, CONTROL = range(4)
BLOCK_BYTES = 2**16


class Session:
    """It is open once it is made. One thread may send while another reads."""

    def __init__(self, config: Config, job_id: int, request: Mapping[str, Any]) -> None:
        self.exit_code: int | None = None
        self._url = config.url
        try:
            opening = connect(
                f"{config.url.replace('http', 'ws', 1)}/ws/jobs/{segment(job_id)}/session",
                additional_headers={"Authorization": f"Bearer {config.token}"},
                proxy=None if LOOPBACK.fullmatch(urlsplit(config.url).hostname or "") else True,
                ssl=tls_context(config.authority) if config.url.startswith("https://") else None,
                compression=None,
                open_timeout=30,
                ping_timeout=300,  # A pong waits behind output that nobody reads yet.
                close_timeout=2,
                max_size=None,
            )
            self._socket = opening.__enter__()
        except InvalidStatus as error:
            status = error.response.status_code
            detail = f"{config.url} takes no WebSocket (HTTP {status}). It is too old, or a proxy is in the way."
            raise ConfigError(detail, code="not_gpuyard", status=status) from error
        except ssl.SSLCertVerificationError as error:
            detail = f"The certificate of {config.url} is not trusted. {ADVICE}"
            raise ConfigError(detail, code="bad_certificate") from error
        except (OSError, WebSocketException) as error:
            raise UnavailableError(f"Cannot reach {config.url}: {error}.", code="unreachable") from error
        try:
            self.tell(request)
            while not self._notice(self._receive()[1]).get("opened"):
                pass
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def tell(self, message: Mapping[str, Any]) -> None:
        self._send(CONTROL, json.dumps(message).encode())

    def feed(self, read: Callable[[int], bytes]) -> threading.Thread:
        """Sends what `read` gives, on a thread of its own, and then the end of the input."""

        def pass_on() -> None:
            with suppress(OSError, ValueError):
                while (data := read(BLOCK_BYTES)) and self._send(INPUT, data):
                    pass
            self._send(INPUT, b"")

        thread = threading.Thread(target=pass_on, daemon=True)
        thread.start()
        return thread

    def output(self) -> Iterator[tuple[int, bytes]]:
        """Until the command exits, or the port has sent all."""
        while self.exit_code is None:
            channel, data = self._receive()
            if channel == CONTROL:
                self.exit_code = self._notice(data).get("exit_code")
            elif data:
                yield channel, data
            else:
                return

    def carry(self, connection: socket.socket) -> None:
        """Joins a local connection to the port, until both directions have ended."""
        feeder = self.feed(connection.recv)
        for _, data in self.output():
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        feeder.join()

    def _send(self, channel: int, data: bytes) -> bool:
        with suppress(ConnectionClosed):  # The reader learns why.
            self._socket.send(bytes([channel]) + data)
            return True
        return False

    def _receive(self) -> tuple[int, bytes]:
        try:
            message = self._socket.recv(decode=False)
        except ConnectionClosed as error:
            raise UnavailableError(f"The connection to {self._url} broke.", code="unreachable") from error
        return message[0], message[1:]

    def _notice(self, data: bytes) -> dict[str, Any]:
        notice = json.loads(data)
        if "error" in notice:
            kind = {401: AuthenticationError, 404: NotFoundError}.get(notice.get("status"), ApiError)
            raise kind(notice["error"], code=notice.get("code"), status=notice.get("status"))
        return notice
