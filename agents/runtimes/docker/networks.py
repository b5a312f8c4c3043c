"""One bridge network for each project that has work here."""

import hashlib
import logging
import socket
import threading
from contextlib import suppress
from ipaddress import IPv4Network, ip_network
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError
from docker.types import IPAMConfig, IPAMPool

from agents.errors import CannotStart
from agents.runtimes.docker.engine import ENGINE_ERRORS, OWNER_LABEL
from agents.runtimes.docker.firewall import Firewall
from agents.runtimes.docker.ruleset import BRIDGE_PREFIX, Bridge

log = logging.getLogger(__name__)

LINGER_S = 60  # Making a network is slow, and a project's next job often follows soon.
# For when the engine's own pools run out, as by default they do at 31. Like the gangs' 198.18.0.0/16, it is set aside
# for tests of network gear (RFC 2544). It makes 512 networks of 125 jobs.
SPARE_ADDRESSES, SPARE_PREFIX_LENGTH = IPv4Network("198.19.0.0/16"), 25
_INTERFACE = "com.docker.network.bridge.name"


class Networks:
    def __init__(self, api: docker.APIClient, agent_id: str, firewall: Firewall | None) -> None:
        self._api = api
        self._agent_id = agent_id
        self._firewall = firewall
        self._users: dict[int, str] = {}
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None

    def name(self, project: str) -> str:
        return f"gpuyard-{self._agent_id}-{project}"

    def bridges(self) -> dict[str, Bridge]:
        """By project."""
        return {self._project_of(network): _bridge_of(network) for network in self._own()}

    def reserve(self, member_id: int, project: str) -> None:
        with self._lock:
            self._users[member_id] = self.name(project)

    def ensure(self, project: str) -> Bridge:
        """Returns when the network is there, behind the firewall."""
        with self._lock:
            bridge = self.bridges().get(project) or self._create_somewhere(self.name(project))
        if self._firewall:
            self._firewall.cover(project, bridge)
        return bridge

    def release(self, member_id: int) -> None:
        with self._lock:
            self._users.pop(member_id, None)
            self.remove_unused_later()

    def remove_unused_later(self) -> None:
        with self._lock:
            if self._timer is None:
                self._timer = threading.Timer(LINGER_S, self.remove_unused)
                self._timer.daemon = True
                self._timer.start()

    def remove_unused(self) -> None:
        with self._lock:
            self._timer = None
            try:
                for network in self._own():
                    if network["Name"] not in self._users.values():
                        self._api.remove_network(network["Id"])
                        if self._firewall:
                            self._firewall.forget(self._project_of(network))
            except ENGINE_ERRORS as error:
                log.warning("Cannot remove unused networks: %s", error)

    def _own(self) -> list[dict[str, Any]]:
        return self._api.networks(filters={"label": f"{OWNER_LABEL}={self._agent_id}"})

    def _project_of(self, network: dict[str, Any]) -> str:
        return network["Name"].removeprefix(self.name(""))

    def _create_somewhere(self, name: str) -> Bridge:
        with suppress(APIError):
            return self._create(name)
        self.remove_unused()
        with suppress(APIError):
            return self._create(name)
        return self._create(name, IPAMConfig(pool_configs=[IPAMPool(subnet=str(self._spare_subnet()))]))

    def _create(self, name: str, addresses: IPAMConfig | None = None) -> Bridge:
        # The firewall knows jobs' bridges by their names, which have at most 15 characters.
        options = {_INTERFACE: BRIDGE_PREFIX + hashlib.sha256(name.encode()).hexdigest()[:12]}
        labels = {OWNER_LABEL: self._agent_id}
        made = self._api.create_network(
            name, driver="bridge", options=options, ipam=addresses, check_duplicate=True, labels=labels
        )
        return _bridge_of(self._api.inspect_network(made["Id"]))

    def _spare_subnet(self) -> IPv4Network:
        used = [subnet for network in self._api.networks() for subnet in _subnets_of(network)] + _routed()
        # A route as wide as a VPN's 128.0.0.0/1 is a default in all but name.
        used = [subnet for subnet in used if subnet.overlaps(SPARE_ADDRESSES) and subnet.prefixlen >= 8]
        for subnet in SPARE_ADDRESSES.subnets(new_prefix=SPARE_PREFIX_LENGTH):
            if not any(map(subnet.overlaps, used)):
                return subnet
        raise CannotStart("The node has no addresses for another project. Give its engine more default-address-pools.")


def _bridge_of(network: dict[str, Any]) -> Bridge:
    # An early agent left the name to the engine.
    interface = (network.get("Options") or {}).get(_INTERFACE) or f"br-{network['Id'][:12]}"
    return Bridge(interface, str(_subnets_of(network)[0]))


def _subnets_of(network: dict[str, Any]) -> list[IPv4Network]:
    pools = (network.get("IPAM") or {}).get("Config") or ()
    subnets = (ip_network(pool["Subnet"], strict=False) for pool in pools if pool.get("Subnet"))
    return [subnet for subnet in subnets if isinstance(subnet, IPv4Network)]


def _routed() -> list[IPv4Network]:
    rows = (line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:])
    return [IPv4Network((socket.ntohl(int(row[1], 16)), int(row[7], 16).bit_count()), strict=False) for row in rows]
