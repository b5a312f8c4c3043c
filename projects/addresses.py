"""A caller's address. A proxy may pass on anything, and a link-local address comes with a zone."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network


def parse_address(text: str | None) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address((text or "").partition("%")[0])
    except ValueError:
        return None


def network_of(text: str | None) -> str:
    """What a limit counts by, since one IPv6 machine may have a whole /64."""
    if (address := parse_address(text)) is None:
        return "an unknown address"
    is_one = isinstance(address, IPv4Address) or address.ipv4_mapped
    return str(address if is_one else ip_network((address, 64), strict=False))
