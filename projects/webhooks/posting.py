"""One POST, to a checked address. It follows no redirect, uses no proxy, and reads no more than the reply's head."""

import http.client
import socket
import ssl
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from urllib3.exceptions import InvalidHeader
from urllib3.util.retry import Retry

from projects.webhooks.destinations import Target
from projects.webhooks.hosts import Address

TIMEOUT_S = 15
_CONNECT_TIMEOUT_S = 5
_ADDRESSES_TRIED = 3


@dataclass(frozen=True, slots=True)
class Outcome:
    status: int | None = None
    error: str = ""
    retry_after_s: float = 0

    @property
    def succeeded(self) -> bool:
        return self.status is not None and 200 <= self.status < 300


def post(target: Target, addresses: Sequence[Address], headers: Mapping[str, str], body: bytes) -> Outcome:
    try:
        with _connect(addresses, target.port) as plain, plain.dup() as handle:
            # A socket's own timeout starts again with every byte, so a receiver that dribbles would never reach it.
            overdue = threading.Event()
            watchdog = threading.Timer(TIMEOUT_S, _cut, [handle, overdue])
            watchdog.start()
            try:
                return _exchange(plain, target, headers, body)
            except (OSError, http.client.HTTPException):
                if overdue.is_set():
                    raise TimeoutError from None
                raise
            finally:
                watchdog.cancel()
    except ssl.SSLCertVerificationError as error:
        return Outcome(error=f"Its certificate is not trusted: {error.verify_message}.")
    except TimeoutError:
        return Outcome(error="It did not answer in time.")
    except OSError as error:
        return Outcome(error=f"{error.strerror or 'The connection broke'}.")
    except http.client.HTTPException:
        return Outcome(error="Its answer is not HTTP.")


def _connect(addresses: Sequence[Address], port: int) -> socket.socket:
    *others, last = addresses[:_ADDRESSES_TRIED]
    for address in others:
        with suppress(OSError):
            return socket.create_connection((str(address), port), _CONNECT_TIMEOUT_S)
    return socket.create_connection((str(last), port), _CONNECT_TIMEOUT_S)


def _exchange(plain: socket.socket, target: Target, headers: Mapping[str, str], body: bytes) -> Outcome:
    plain.settimeout(TIMEOUT_S)
    connection = http.client.HTTPConnection(target.host, target.port)
    connection.sock = plain
    if target.scheme == "https":
        connection.default_port = http.client.HTTPS_PORT
        connection.sock = _tls().wrap_socket(plain, server_hostname=target.host)
    try:
        connection.request("POST", target.path, body, dict(headers))
        with connection.getresponse() as reply:
            return Outcome(reply.status, retry_after_s=_seconds(reply.headers.get("Retry-After", "0")))
    finally:
        connection.close()


def _seconds(retry_after: str) -> float:
    try:
        return Retry().parse_retry_after(retry_after[:100])
    except (InvalidHeader, ValueError, OverflowError):
        return 0


def _cut(connection: socket.socket, overdue: threading.Event) -> None:
    overdue.set()
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()
