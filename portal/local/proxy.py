"""Traefik as a child. It gets its routes from the portal, and asks the portal about every request."""

import json
import pwd
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from ipaddress import IPv4Address
from pathlib import Path

import requests

from portal.gateway.traefik import certificate_config, routes_request, start_config
from portal.local.address import Address, bracketed
from portal.local.child import Child
from portal.local.errors import StackError
from portal.local.files import write_private
from portal.local.ports import QUIET_PORTS, free_port, try_listening
from portal.local.readiness import own_session
from portal.local.servers import SERVER_ENVIRONMENT, hand_over, place_file, seen_by, server_user
from portal.tls.identity import Identity

BROWSER_PORTS = 50


@dataclass(frozen=True)
class Proxy:
    portal: Address
    address: Address
    browser_host: str
    browser_ports: list[int]
    url: str
    program: Path

    @classmethod
    def plan(cls, program: Path, portal: Address, given: Mapping[str, str], *, port: int, own_ip: str) -> "Proxy":
        """`own_ip` is where other machines reach this one, in case the portal listens everywhere."""
        if port == portal.port or not _free(portal, [port]):
            raise StackError(f"Port {port} is already in use. Choose another with --gateway-port.")
        address = replace(portal, port=port)
        host, ports = "", []
        if not (portal.ip.is_loopback or given.get("GPUYARD_GATEWAY_DOMAIN")):
            # No certificate can hold the alias: Go, and so Traefik, refuses it.
            alias = "" if portal.has_tls else _alias(own_ip if portal.ip.is_unspecified else str(portal.ip))
            host = given.get("GPUYARD_GATEWAY_HOST") or alias
            named = _ports(given.get("GPUYARD_GATEWAY_PORTS", ""))
            wanted = named or range(port + 1, port + 10 * BROWSER_PORTS)  # Another stack may have the nearest.
            free = [it for it in _free(portal, wanted) if it not in (port, portal.port)] if host else []
            ports = free if named else free[:BROWSER_PORTS]
        return cls(portal, address, host, ports, given.get("GPUYARD_GATEWAY_URL") or address.public_url, program)

    @property
    def settings(self) -> dict[str, str]:
        return {
            "GPUYARD_GATEWAY_URL": self.url,
            "GPUYARD_GATEWAY_HOST": self.browser_host,
            "GPUYARD_GATEWAY_PORTS": ",".join(map(str, self.browser_ports)),
        }

    def prepare(self, folder: Path, log: Path, *, secret_key: str, identity: Identity | None = None) -> Child:
        user = self._user
        folder.mkdir(mode=0o700, exist_ok=True)
        if identity:
            self.show(identity, folder)
        config = start_config(
            bracketed(str(self.address.ip)),
            self.address.port,
            self.browser_ports,
            routes=routes_request(self.portal.url, secret_key),
            authority=identity.authority_pem if identity and identity.authority else "",
            certificates=f"{seen_by(user, folder)}/certificate.yaml" if identity else "",
        )
        write_private(folder / "traefik.yaml", json.dumps(config, indent=2))
        hand_over(folder, user)
        command = [str(self.program), f"--configFile={seen_by(user, folder)}/traefik.yaml"]
        return Child("gateway", command, cwd=folder, env=SERVER_ENVIRONMENT, log=log, user=user)

    def show(self, identity: Identity, folder: Path) -> None:
        """Traefik watches this file, so it takes a new certificate while it runs."""
        config = certificate_config(identity.chain_pem, identity.key_pem)
        place_file(folder / "certificate.yaml", json.dumps(config, indent=2), self._user)

    @property
    def _user(self) -> pwd.struct_passwd | None:
        return server_user() if min([self.address.port, *self.browser_ports]) >= 1024 else None

    def answers(self, ca_file: str = "") -> bool:
        """Whether a request reaches the gate, whose refusals are problem documents."""
        with own_session(ca_file) as session, suppress(requests.RequestException):
            return "json" in session.get(self.address.url, timeout=10).headers.get("Content-Type", "")
        return False


def usual_port(portal: Address, *, last: int | None) -> int:
    """Jobs' addresses should outlast a restart. The next port is left for a second stack's portal."""
    wanted = [
        it for it in (last, portal.port + 10_000) if it and it != portal.port and (it == last or it in QUIET_PORTS)
    ]
    return next(iter(_free(portal, wanted)), None) or free_port()


def _alias(ip: str) -> str:
    """An IPv4 address in its IPv6 spelling: the same machine, with no DNS, and to a browser another host."""
    try:
        high, low = divmod(int(IPv4Address(ip)), 2**16)
    except ValueError:
        return ""
    return f"[::ffff:{high:x}:{low:x}]"


def _ports(text: str) -> list[int]:
    try:
        return [int(port) for port in text.split(",") if port.strip()]
    except ValueError:
        raise StackError("GPUYARD_GATEWAY_PORTS must be numbers with commas, such as 8002,8003.") from None


def _free(portal: Address, ports: Iterable[int]) -> list[int]:
    def is_free(port: int) -> bool:
        try:
            try_listening(str(portal.ip), port)
        except (OSError, OverflowError):
            return False
        return True

    return list(filter(is_free, ports))
