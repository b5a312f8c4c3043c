"""Checks that a service's replica answers."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPConnection, HTTPException

from agents.errors import OutOfTouch
from agents.protocol import Health, HealthCheck

# Until it first passes, since every moment of that is a moment of an update or an outage.
_EAGERLY_S = 0.5


class HealthChecker:
    """`health` is None until the first check is done, so that a restarted agent leaves the server's view as it is."""

    def __init__(
        self, check: HealthCheck, port: int, connect: Callable[..., socket.socket], tell: Callable[[], None]
    ) -> None:
        self.health: Health | None = None
        self._check, self._port, self._connect, self._tell = check, port, connect, tell
        self._ended = threading.Event()

    def start(self, name: str) -> None:
        threading.Thread(target=self._watch, name=name, daemon=True).start()

    def stop(self) -> None:
        self._ended.set()

    def _watch(self) -> None:
        failures, has_passed = 0, False
        while not self._ended.is_set():
            if (fault := self._fault()) is None:
                self._ended.wait(self._check.every_s)
                continue
            failures, has_passed = failures + 1 if fault else 0, has_passed or not fault
            health = Health(passing=not fault, detail=fault[:200])
            if health != self.health and (not fault or failures >= self._check.failures):
                self.health = health
                self._tell()
            self._ended.wait(self._check.every_s if has_passed else _EAGERLY_S)

    def _fault(self) -> str | None:
        """None if it cannot be told."""
        try:
            with self._connect(timeout_s=self._check.timeout_s) as connection:
                status = 200 if self._check.path is None else self._status(connection, self._check.path)
        except OutOfTouch:
            return None
        except ConnectionRefusedError:
            return f"Nothing listens on port {self._port}."
        except TimeoutError:
            return f"Port {self._port} gave no answer within {self._check.timeout_s:g} s."
        except HTTPException:
            return f"Port {self._port} gave no HTTP answer to GET {self._check.path}."
        except Exception as error:  # The engine may be down, too.
            return f"Port {self._port} cannot be reached: {getattr(error, 'strerror', None) or type(error).__name__}."
        return "" if 200 <= status < 400 else f"GET {self._check.path} answered {status}."

    def _status(self, connection: socket.socket, path: str) -> int:
        http = HTTPConnection("localhost", self._port)
        http.sock = connection
        # The socket's own timeout starts anew with each byte.
        cutoff = threading.Timer(self._check.timeout_s + 1, _hang_up, [connection])
        cutoff.start()
        try:
            http.request("GET", path, headers={"User-Agent": "gpuyard-health", "Connection": "close"})
            with http.getresponse() as response:
                with suppress(OSError, HTTPException):
                    response.read1(65_536)  # Hanging up on an unread body would put an error in the program's log.
                return response.status
        finally:
            cutoff.cancel()


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
