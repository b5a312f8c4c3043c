"""Whether an address is one that an operator allows. It is checked when a webhook is saved, and at every try."""

import re
import socket
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address
from urllib.parse import quote, urlsplit

from projects.errors import Invalid
from projects.webhooks.hosts import Address, as_network, covers_address, covers_name, is_local
from projects.webhooks.models import Destination

_USUAL_PORTS = {"https": 443, "http": 80}


@dataclass(frozen=True, slots=True)
class Target:
    scheme: str
    host: str
    port: int
    path: str


def parse_url(url: str) -> Target:
    unreadable = Invalid("Give a whole address, such as https://hooks.example.com/gpuyard.", field="url")
    try:
        parts = urlsplit(url)
        host, port = (parts.hostname or "").rstrip(".").encode("idna").decode(), parts.port
        path = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), safe="%/:=&?~+!$,;'@()*[]")
    except ValueError:
        raise unreadable from None
    if parts.scheme not in _USUAL_PORTS or not host or port == 0 or re.search(r"[\x00-\x20\x7f\\]", url + host):
        raise unreadable
    if parts.username is not None:
        raise Invalid("Leave the user and password out. The receiver checks the signature instead.", field="url")
    return Target(parts.scheme, host, port or _USUAL_PORTS[parts.scheme], path)


def allowed_addresses(target: Target) -> list[Address]:
    """The sender connects to these and never looks the name up again, so it cannot be pointed elsewhere meanwhile."""
    rules = [
        rule
        for rule in Destination.objects.all()
        if (rule.port or _USUAL_PORTS[target.scheme]) == target.port and (rule.plain_http or target.scheme == "https")
    ]
    networks = [network for rule in rules if (network := as_network(rule.host))]
    named = any(covers_name(rule.host, target.host) for rule in rules if not as_network(rule.host))
    found = _look_up(target) if named or networks else []
    allowed = [
        address
        for address in found
        if any(covers_address(network, address) for network in networks) or (named and not is_local(address))
    ]
    if not allowed:
        raise Invalid(
            f"Webhooks may not go to {target.scheme}://{target.host}, port {target.port}. "
            + ("That name leads to a local address. " if named else "")
            + "Ask an operator to allow it, under Webhook destinations in the admin.",
            field="url",
        )
    return allowed


def _look_up(target: Target) -> list[Address]:
    try:
        answers = socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
    except OSError:
        raise Invalid(f"The name {target.host} cannot be found.", field="url") from None
    addresses = (ip_address(answer[4][0]) for answer in answers)
    return list(dict.fromkeys((isinstance(each, IPv6Address) and each.ipv4_mapped) or each for each in addresses))
