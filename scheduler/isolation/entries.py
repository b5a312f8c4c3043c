"""How destinations and registries are written."""

import re
from collections.abc import Callable, Sequence
from ipaddress import IPv4Network

from agents.protocol import Destination, is_registry, standard_registry
from projects.errors import Invalid, quoted

MAX_ENTRIES = 200
MAX_ENTRY_CHARS = 270
_LABEL = "[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9])?"
_NAME = re.compile(rf"(?:{_LABEL}\.)*(?![0-9]|0x){_LABEL}")
_PORTS = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")
_REGISTRY = re.compile(r"[a-z0-9][a-z0-9.-]*(?::0*[1-9][0-9]{0,4})?")
_PATH = re.compile(r"(?:/[a-z0-9][a-z0-9._-]*)*")
_WEB_PORTS = {"http": "80", "https": "443"}
_EXAMPLES = "Write it like pypi.org:443, 10.2.0.7 or 10.2.0.0/16:9000-9010."


def parse_destination(text: str) -> Destination:
    """Raises ValueError, with a message for the user."""
    scheme, _, address = text.strip().lower().rpartition("://")
    if scheme:
        address, _, path = address.partition("/")
        if scheme not in _WEB_PORTS or path:
            raise ValueError(f"{quoted(text)} says more than a host and a port, which is all that counts. {_EXAMPLES}")
    if address.count(":") > 1:
        raise ValueError(f"{quoted(text)} looks like IPv6, and jobs have only IPv4.")
    if "*" in address:
        raise ValueError(f"{quoted(text)} has a wildcard, which cannot be looked up. List each name, or a network.")
    host, colon, ports = address.partition(":")
    ports = ports if colon else _WEB_PORTS.get(scheme, "")
    return Destination(host=_host(host, text), ports=_ports(ports, text) if ports or colon else None)


def standard_destinations(entries: Sequence[str], *, field: str) -> list[str]:
    return _standard(entries, lambda text: _written(parse_destination(text)), field)


def standard_registries(entries: Sequence[str], *, field: str) -> list[str]:
    return _standard(entries, _registry, field)


def _standard(entries: Sequence[str], rewrite: Callable[[str], str], field: str) -> list[str]:
    given = [text for entry in entries if (text := entry.strip().removeprefix("\ufeff"))]
    if len(given) > MAX_ENTRIES:
        raise Invalid(f"This list has at most {MAX_ENTRIES} entries, and {len(given):,} were given.", field=field)
    standard, faults = [], []
    for text in given:
        try:
            if len(text) > MAX_ENTRY_CHARS:
                raise ValueError(f"{quoted(text)} is longer than {MAX_ENTRY_CHARS} characters.")
            standard.append(rewrite(text))
        except ValueError as fault:
            faults.append((field, str(fault)))
    if faults:
        raise Invalid.of(faults[:10])
    return list(dict.fromkeys(standard))


def _host(host: str, text: str) -> str:
    if _NAME.fullmatch(name := host.removesuffix(".")):
        return name
    try:
        network = IPv4Network(host, strict=False)
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a name, an address or a network. {_EXAMPLES}") from None
    if str(network.network_address) != host.partition("/")[0]:
        raise ValueError(f"{quoted(text)} is partly an address and partly a network. Did you mean {network}?")
    return str(network).removesuffix("/32")


def _ports(ports: str, text: str) -> tuple[int, int]:
    if found := _PORTS.fullmatch(ports):
        first, last = int(found[1]), int(found[2] or found[1])
        if 1 <= first <= last <= 65_535:
            return first, last
    raise ValueError(f"{quoted(text)} does not end in a port from 1 to 65535, or a range such as 9000-9010.")


def _written(destination: Destination) -> str:
    if destination.ports is None:
        return destination.host
    first, last = destination.ports
    return f"{destination.host}:{first}" + (f"-{last}" if last > first else "")


def _registry(text: str) -> str:
    source = re.sub("^https?://", "", text.lower()).removesuffix("/*").rstrip("/")
    registry = source.partition("/")[0]
    path = source.removeprefix(registry)
    if ".." in registry or not (_REGISTRY.fullmatch(registry) and is_registry(registry) and _PATH.fullmatch(path)):
        raise ValueError(
            f"{quoted(text)} is not a registry. Write it like registry.example.com, nvcr.io/nvidia or "
            "docker.io/library/python, with no tag."
        )
    return standard_registry(registry) + path
