"""Where the portal listens, and what follows from that."""

import errno
import socket
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from portal.local.errors import StackError
from portal.local.ports import LOOPBACK, try_listening


@dataclass(frozen=True)
class Address:
    host: str  # as it was typed
    ip: IPv4Address | IPv6Address
    port: int
    # With TLS: the names in the certificate by which this machine, and others, reach it.
    local_name: str = ""
    public_name: str = ""

    @classmethod
    def resolve(cls, host: str, port: int) -> "Address":
        bare = host.removeprefix("[").removesuffix("]")
        try:
            found = min(socket.getaddrinfo(bare, port, type=socket.SOCK_STREAM))  # IPv4 sorts first
        except (OSError, UnicodeError):
            raise StackError(f"--listen {host!r} is not an address. Give one like 0.0.0.0, without a port.") from None
        return cls(bare, ip_address(found[4][0]), port)

    def require_free(self) -> None:
        try:
            try_listening(str(self.ip), self.port)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise StackError(f"Port {self.port} is already in use. Choose another with --port.") from None
            if error.errno == errno.EADDRNOTAVAIL:
                raise StackError(f"--listen {self.host} is not an address of this machine.") from None
            raise StackError(f"Cannot listen on {self.host}, port {self.port}: {error.strerror}.") from None

    @property
    def has_tls(self) -> bool:
        return bool(self.local_name)

    @property
    def url(self) -> str:
        """For programs on this machine."""
        if self.has_tls:
            return self._url(self.local_name)
        if self.ip.is_unspecified:
            return self._url(LOOPBACK if self.ip.version == 4 else "::1")
        return self._url(str(self.ip))

    @property
    def public_url(self) -> str:
        return self._url(self.public_name or (socket.gethostname() if self.ip.is_unspecified else self.host))

    @property
    def allowed_hosts(self) -> list[str]:
        if self.ip.is_unspecified:
            return ["*"]  # There is no telling by which names others reach this machine.
        names = [
            LOOPBACK,
            "localhost",
            "::1",
            self.host,
            str(self.ip),
            *filter(None, [self.local_name, self.public_name]),
        ]
        if not self.ip.is_loopback:
            names.append(socket.gethostname())
        return [bracketed(name) for name in dict.fromkeys(names)]

    @property
    def redis_addresses(self) -> tuple[str, ...]:
        """Other hosts' agents need Redis as well as the portal."""
        if self.ip.is_unspecified and self.ip.version == 4:
            return (str(self.ip),)
        return tuple(dict.fromkeys([LOOPBACK, str(self.ip)]))

    def _url(self, host: str) -> str:
        return f"{'https' if self.has_tls else 'http'}://{bracketed(host)}:{self.port}"


def bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
