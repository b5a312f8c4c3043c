"""The nodes that the agent speaks for, which come and go with the cluster's."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from agents import clock
from agents.door.listener import Listener
from agents.loop import SyncLoop
from agents.node import Node
from agents.protocol import node_name
from agents.runtimes.kubernetes.api import Json
from agents.runtimes.kubernetes.cache import node_of
from agents.runtimes.kubernetes.cluster import Cluster, is_ours
from agents.runtimes.kubernetes.inventory import belongs
from agents.runtimes.kubernetes.lease import Lease
from agents.runtimes.kubernetes.machine import Machine
from agents.runtimes.kubernetes.member import PodMember
from agents.runtimes.kubernetes.runtime import PodRuntime
from agents.runtimes.kubernetes.selectors import Selector

log = logging.getLogger(__name__)

LOOK_EVERY_S = 2
GATHER_S = 0.1  # Others' pods come in bursts.


class Nodes:
    def __init__(self, cluster: Cluster, lease: Lease, loop: SyncLoop, on_change: Callable[[], None]) -> None:
        self._cluster = cluster
        self._lease = lease
        self._loop = loop
        self._on_change = on_change
        self._selector = Selector(cluster.options.node_selector)
        self._machines: dict[str, Machine] = {}  # by their names in Kubernetes
        self._runtimes: dict[str, PodRuntime] = {}
        self._pending: dict[str, Node] = {}
        self._changed = threading.Event()
        self._complete = False
        cluster.nodes.subscribe(self._node_changed)
        cluster.pods.subscribe(self._pod_changed)

    def machines(self) -> list[Machine]:
        return list(self._machines.copy().values())

    def by_member(self) -> dict[int, PodMember]:
        return {pk: member for runtime in self._runtimes.copy().values() for pk, member in runtime.by_member().items()}

    def wake_all(self) -> None:
        for machine in self.machines():
            self._loop.wake(machine.name)

    def start(self, door: Listener) -> None:
        threading.Thread(target=self._follow, args=[door], name="nodes", daemon=True).start()

    def names(self) -> list[str] | None:
        """None until the members that an earlier agent left have all been found."""
        return [machine.name for machine in self.machines()] if self._complete else None

    def arrived(self) -> list[str]:
        return list(self._pending.copy())

    def begin_syncing(self, arrived: list[str]) -> None:
        """Only after a report that names them: one that did not would retire them again."""
        for name in arrived:
            self._loop.add(self._pending[name])
            del self._pending[name]

    def _follow(self, door: Listener) -> None:
        while True:
            self._changed.clear()
            try:
                if self._lease.held and self._cluster.nodes.fresh and self._cluster.pods.fresh:
                    before = self.names()
                    self._update(door)
                    self._complete = True
                    if self.names() != before:
                        self._on_change()
            except Exception:
                log.exception("Cannot bring the list of nodes up to date.")
            self._changed.wait(LOOK_EVERY_S)
            time.sleep(GATHER_S)

    def _update(self, door: Listener) -> None:
        cluster = self._cluster
        nodes = cluster.nodes.all()
        chosen = {node["metadata"]["name"] for node in nodes if belongs(node, self._selector, cluster.options)}
        used = {node_of(pod) for pod in cluster.pods.all() if "requests" not in pod} - {""}
        wanted = chosen | used
        for name in sorted(wanted - self._machines.keys()):
            self._add(name, door, chosen=name in chosen)
        for name, machine in self._machines.copy().items():
            machine.chosen = name in chosen
            if name not in wanted and name not in self._pending and self._loop.remove_if_empty(machine.name):
                del self._machines[name], self._runtimes[name]
                cluster.problems.clear(f"odd_node:{name}")
                log.info("The node %s has left.", name)
        if chosen:
            cluster.problems.clear("no_nodes")
        else:
            cause = f"None of the cluster's {len(nodes)} nodes is for jobs."
            fix = "Add a Linux worker, correct the agent's --node-selector, or --tolerate the control plane's taint."
            cluster.problems.report("no_nodes", cause, fix, warning=True)

    def _add(self, name: str, door: Listener, *, chosen: bool) -> None:
        runtime = PodRuntime(self._cluster, name)

        def held() -> dict[int, list[str]]:
            return {pk: member.launch.gpus for pk, member in runtime.by_member().items() if member.launch}

        machine = Machine(self._cluster, self._lease, name, held, runtime.faults)
        machine.chosen = chosen
        wake = partial(self._loop.wake, machine.name)
        node = Node(machine.name, self._cluster.server, runtime, machine, wake, door)
        self._machines[name], self._runtimes[name] = machine, runtime
        self._pending[name] = node

    def _node_changed(self, old: Json | None, new: Json | None) -> None:
        name = (new or old or {})["metadata"]["name"]
        self._loop.wake(node_name(self._cluster.name, name))
        if not (old and new) or old["metadata"].get("labels") != new["metadata"].get("labels"):
            self._changed.set()

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        for pod in filter(None, (old, new)):
            if node_of(pod) in self._machines and not is_ours(pod, self._cluster.owner):
                self._loop.wake(node_name(self._cluster.name, node_of(pod)), clock.now() + GATHER_S)
