"""A port of this machine that leads to a port inside a job."""

import logging
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from gpuyard._errors import ConfigError, GPUyardError

if TYPE_CHECKING:
    from gpuyard._session import Session

log = logging.getLogger("gpuyard")


class Forward:
    """It listens on `address` and `port` until it is closed."""

    def __init__(self, open_session: "Callable[[], Session]", address: str, port: int) -> None:
        self._open_session = open_session
        self._connections: set[socket.socket] = set()
        self._trouble = ""
        try:
            open_session().close()  # A refusal comes now, and not with the first connection.
        except GPUyardError as error:
            if error.code != "port_closed":
                raise
            self._warn(error)
        try:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            self._listener = socket.create_server((address, port), family=family)
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (while")[0]
            detail = f"Cannot listen on {address}, port {port}: {cause}. Choose another local port."
            raise ConfigError(detail, code="port_in_use") from error
        self.address: str = address
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> "Forward":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for each in (self._listener, *self._connections.copy()):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        self._connections.add(connection)
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._open_session() as session:
                self._trouble = ""
                session.carry(connection)
        except GPUyardError as error:
            self._warn(error)
        except OSError:
            pass  # The local program has gone.
        finally:
            self._connections.discard(connection)
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

    def _warn(self, error: GPUyardError) -> None:
        if error.detail != self._trouble:
            self._trouble = error.detail
            log.warning("%s", error.detail)
