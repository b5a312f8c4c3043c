"""The settings that say how one process listens. Each machine has its own; docs/settings.md lists them."""

import os
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from portal.local.address import bracketed
from portal.local.ports import try_listening


class RoleError(Exception):
    """A process cannot start. The message is for its operator."""


@dataclass(frozen=True)
class Listener:
    host: str
    port: int

    def __str__(self) -> str:
        return f"{bracketed(self.host)}:{self.port}"

    def require_free(self) -> None:
        try:
            try_listening(self.host, self.port)
        except OSError as error:
            cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
            raise RoleError(f"Cannot listen on {self}: {cause}.") from None


@dataclass(frozen=True)
class Certificate:
    chain: Path
    key: Path


def listener(variable: str, default: str) -> Listener:
    text = os.environ.get(variable, "").strip() or default
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port and parts.netloc == text:
            return Listener(parts.hostname, parts.port)
    except ValueError:
        pass
    raise RoleError(f"{variable} must be an address and a port, such as 0.0.0.0:8000 or [::]:8000, and not {text!r}.")


def count(variable: str, *, most: int) -> int:
    text = os.environ.get(variable, "").strip() or "1"
    if not (text.isdecimal() and 1 <= int(text) <= most):
        raise RoleError(f"{variable} must be a number from 1 to {most}, and not {text!r}.")
    return int(text)


def certificate() -> Certificate | None:
    chain, key = (os.environ.get(f"GPUYARD_TLS_{part}", "").strip() for part in ("CERT", "KEY"))
    if not chain:
        if key:
            raise RoleError("GPUYARD_TLS_KEY is set, and GPUYARD_TLS_CERT is not.")
        return None
    # Links are not followed, since a renewal often points one at a new file.
    found = Certificate(Path(chain).absolute(), Path(key or chain).absolute())
    try:
        for path in (found.chain, found.key):
            path.open("rb").close()
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(found.chain, found.key, password="")
    except ssl.SSLError:
        raise RoleError(
            f"{found.chain} and {found.key} are not a certificate and its key, in PEM and with no passphrase. "
            "Check GPUYARD_TLS_CERT and GPUYARD_TLS_KEY."
        ) from None
    except OSError as error:
        raise RoleError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return found
