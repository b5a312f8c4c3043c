"""The one door that all of a cluster's nodes share. It is the agent's, and not on any of them."""

import threading
from collections.abc import Callable, Mapping

from agents.door.listener import Listener, door_address
from agents.door.members import Reachable
from agents.probes.uplink import find_uplink
from agents.protocol import Door, DoorKeys
from agents.runtimes.kubernetes.cluster import Cluster


class SharedDoor(Listener):
    def __init__(self, cluster: Cluster, members: Callable[[], Mapping[int, Reachable]]) -> None:
        options = cluster.options
        address = (
            "0.0.0.0"
            if options.advertise and not options.address
            else door_address(options.address, cluster.server.url)
        )
        super().__init__(cluster.state, address, options.door_port, members, cluster.storage.keeper)
        outside, _, port = options.advertise.partition(":")
        # To the server, 0.0.0.0 would mean the node's address.
        if not outside and address == "0.0.0.0":
            outside = uplink.address if (uplink := find_uplink("", cluster.server.url)) else "127.0.0.1"
        self._advertised: dict[str, str | int] = {"address": outside or address}
        if port:
            self._advertised["port"] = int(port)
        self._taking = threading.Lock()

    def report(self) -> Door:
        return super().report().model_copy(update=self._advertised)

    def take_keys(self, keys: DoorKeys) -> None:
        with self._taking:
            if keys.id != self._keys_id:
                super().take_keys(keys)
