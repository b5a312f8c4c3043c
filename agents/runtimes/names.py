"""The addresses behind the names in the network rules, the name servers that jobs use, and their peers' names."""

import json
import re
import socket
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from ipaddress import IPv4Network
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import BaseModel

from agents import clock
from agents.protocol import Destination, NetworkRules
from agents.state import Kept

ASK_EVERY_S = 30
WAIT_S = 3
# A name of a large site gives other addresses from one question to the next, and a job may have been given any.
REMEMBER_S = 3_600
MOST_ADDRESSES = 64
RESOLVER_FILES = (Path("/etc/resolv.conf"), Path("/run/systemd/resolve/resolv.conf"))
ENGINE_SETTINGS = Path("/etc/docker/daemon.json")
# Link-local, where clouds keep a host's credentials, and the two such addresses outside it, of Alibaba and Azure.
METADATA = tuple(map(IPv4Network, ("169.254.0.0/16", "100.100.100.200/32", "168.63.129.16/32")))


class _Seen(BaseModel):
    names: dict[str, dict[str, float]] = {}  # when each address was last given


class Names:
    def __init__(self, state: Path) -> None:
        self._seen = Kept(state / "names.json", _Seen)
        self._first_asked_at: dict[str, float] = {}
        self._asked_at: dict[str, float] = {}
        self._asking: dict[str, threading.Thread] = {}
        self._lock = threading.Lock()

    def networks(self, host: str) -> list[IPv4Network]:
        if network := _as_network(host):
            return [network]
        with self._lock:
            return sorted(map(IPv4Network, self._seen.value.names.get(host, ())))

    def refresh(self, hosts: Collection[str]) -> None:
        """Waits only for a new name, and not for long, so that one project's slow name holds up no other."""
        names, now = {host for host in hosts if not _as_network(host)}, clock.now()
        with self._lock:
            self._first_asked_at = {name: self._first_asked_at.get(name, now) for name in names}
            self._asked_at = {name: at for name, at in self._asked_at.items() if name in names}
            self._seen.value.names = {name: it for name, it in self._seen.value.names.items() if name in names}
            for name in names - self._asking.keys():
                if name not in self._asked_at or now - self._asked_at[name] >= ASK_EVERY_S:
                    self._asked_at[name] = now
                    self._asking[name] = threading.Thread(target=self._ask, args=[name], daemon=True)
                    self._asking[name].start()
            waits = [(it, self._first_asked_at[name] + WAIT_S) for name, it in self._asking.items() if name in names]
        for thread, until in waits:
            thread.join(max(0, until - clock.now()))

    def _ask(self, name: str) -> None:
        found = []
        with suppress(OSError, UnicodeError):
            found = [str(answer[4][0]) for answer in socket.getaddrinfo(name, None, socket.AF_INET, socket.SOCK_STREAM)]
        with self._lock:
            del self._asking[name]
            if found:  # An outage of DNS closes nothing that was open, and opens nothing that was closed.
                now, before = clock.now(), self._seen.value.names.get(name, {})
                recent = {address: at for address, at in before.items() if 0 <= now - at < REMEMBER_S}
                newest = sorted((recent | dict.fromkeys(found, now)).items(), key=lambda item: -item[1])
                self._seen.value.names[name] = after = dict(newest[:MOST_ADDRESSES])
                if after.keys() != before.keys():
                    self._seen.save()


def resolvers() -> list[Destination]:
    """The engine's own name server asks these from inside the job's network."""
    listed = []
    for path in RESOLVER_FILES:
        with suppress(OSError):
            listed += re.findall(r"^\s*nameserver\s+(\S+)", path.read_text(errors="replace"), re.MULTILINE)
    with suppress(OSError, ValueError, KeyError, TypeError):
        listed += map(str, json.loads(ENGINE_SETTINGS.read_bytes())["dns"])
    reachable = [str(it) for text in listed if (it := _as_network(text)) and not it.is_loopback]
    return [Destination(host=host, ports=(53, 53)) for host in dict.fromkeys(reachable)]


def hosts_in(rules: NetworkRules) -> set[str]:
    lists = (rules.sealed, rules.api, rules.opened, rules.closed, rules.floor, *rules.policies.values())
    return {destination.host for listed in lists for destination in listed or ()}


def destination_of(url: str) -> Iterator[Destination]:
    parts = urlsplit(url)
    if parts.hostname and ":" not in parts.hostname:
        port = parts.port or (443 if parts.scheme == "https" else 80)
        yield Destination(host=parts.hostname, ports=(port, port))


def hosts_file(peers: Mapping[str, str]) -> str:
    """/etc/hosts for a member of a gang, from each peer's name and address."""
    names = "".join(f"{address} {name}\n" for name, address in peers.items())
    # PyTorch looks its peers up by their IPv6 form, and would wait for DNS to deny knowing them.
    names += "".join(f"::ffff:{address} {name}-ip6\n" for name, address in peers.items())
    return f"127.0.0.1 localhost\n::1 ip6-localhost\n{names}"


def _as_network(host: str) -> IPv4Network | None:
    try:
        return IPv4Network(host)
    except ValueError:
        return None
