"""How an allowed destination is written, and which hosts it covers."""

import re
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

from django.core.exceptions import ValidationError

Address = IPv4Address | IPv6Address
_NAME = re.compile(r"(\*\.)?([a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9])?\.)*[a-z]([a-z0-9-]{0,61}[a-z0-9])?")


def host_rule(text: str) -> None:
    if as_network(text) is None and not _NAME.fullmatch(text.lower()):
        raise ValidationError(
            "Give a name such as hooks.example.com or *.example.com, or a network such as 10.2.0.0/16, "
            "with no scheme, port or path."
        )


def as_network(text: str) -> IPv4Network | IPv6Network | None:
    try:
        return ip_network(text, strict=False)
    except ValueError:
        return None


def covers_name(pattern: str, name: str) -> bool:
    pattern = pattern.lower()
    return name.endswith(pattern[1:]) if pattern.startswith("*.") else name == pattern


def covers_address(network: IPv4Network | IPv6Network, address: Address) -> bool:
    """A local address needs a network that is itself local, and not one such as 0.0.0.0/0 or ::/0."""
    return address in network and (network.is_loopback or network.is_link_local or not is_local(address))


def is_local(address: Address) -> bool:
    """It would reach this server itself or a cloud's metadata service, wherever its name seems to point."""
    return address.is_loopback or address.is_link_local or address.is_unspecified or address.is_multicast
