"""Keeps each project's namespace, quota and network policies in step with the server, and repairs them."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Network
from typing import NamedTuple

from agents import clock
from agents.errors import CannotStart
from agents.protocol import MAX_FENCES, Ceiling, Destination, FencesReply, FencesRequest, Launch, NetworkRules
from agents.runtimes.kubernetes import policies
from agents.runtimes.kubernetes.api import ApiError, Json
from agents.runtimes.kubernetes.cluster import OWNER_LABEL, Cluster, is_ours
from agents.runtimes.kubernetes.labels import GANG, namespace_of
from agents.runtimes.kubernetes.load import holds_room, requests_of
from agents.runtimes.kubernetes.namespaces import (
    DENY_POLICY,
    EGRESS_POLICY,
    GANG_POLICY,
    NAMESPACES,
    Foreign,
    Namespace,
    Terminating,
)
from agents.runtimes.kubernetes.quotas import hard_limits
from agents.runtimes.names import Names, hosts_in, resolvers
from agents.server import ServerError

log = logging.getLogger(__name__)

ROUND_EVERY_S = 5
# A watch on these objects would need the right to read them in every namespace, so each round looks at a few.
INSPECTED_IN_A_ROUND = 10
EXPECTED_FOR_S = 120


class _Pod(NamedTuple):
    requests: dict[str, int]
    gang: str | None
    expected_until: float | None = None  # for one that the watch has not shown yet


class _Egress(NamedTuple):
    """All that a project's egress policy is made from."""

    rules: NetworkRules
    addresses: dict[str, list[IPv4Network]]
    nodes: list[IPv4Network]
    resolvers: list[Destination]


class _Wanted(NamedTuple):
    gangs: set[str]
    # These are None while the server has not told of the project, and the namespace keeps what it has.
    hard: dict[str, int] | None
    egress: _Egress | None


@dataclass
class _Fence:
    namespace: Namespace
    lock: threading.Lock = field(default_factory=threading.Lock)
    built: _Wanted | None = None
    inspected_at: float = 0
    built_at: float = 0  # as of which moment it had all that was asked of it


class Fences:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._names = Names(cluster.state)
        self._fences: dict[str, _Fence] = {}
        self._pods: dict[str, dict[str, _Pod]] = defaultdict(dict)  # the agent's own that a quota counts
        self._terms: dict[str, tuple[Ceiling, _Egress]] = {}
        self._asked_at = 0.0
        self._lock = threading.Lock()  # for the fences and the pods, and never held for long
        self._asking = threading.Lock()
        cluster.pods.subscribe(self._note_pod)  # before the watch starts

    def start(self) -> None:
        threading.Thread(target=self._keep, name="fences", daemon=True).start()

    def namespace(self, project: str) -> str:
        return namespace_of(self._cluster.owner, project)

    @contextmanager
    def room_for(self, launch: Launch, pod: Json) -> Iterator[None]:
        """As `ensure`, and the quota and policies take in the pod of this manifest, which the block creates."""
        namespace, name = self.namespace(launch.project), pod["metadata"]["name"]
        expected = _counted(pod)._replace(expected_until=clock.now() + EXPECTED_FOR_S)
        with self._lock:
            self._pods[namespace].setdefault(name, expected)
        try:
            self.ensure(launch)
            yield
        except BaseException:
            with self._lock:  # Or each refused attempt would lift the quota further.
                if self._pods[namespace].get(name) is expected:
                    del self._pods[namespace][name]
            raise

    def ensure(self, launch: Launch) -> None:
        """Returns when the project's namespace is fenced. Raises CannotStart, or an ApiError that may pass."""
        project = launch.project
        fence = self._fence(project)
        called_at = clock.now()
        with fence.lock:
            if fence.built_at > called_at:  # Members that start together share the work.
                return
            began = clock.now()
            try:
                self._ask_server(since=called_at)
            except ServerError as error:
                raise ApiError(str(error)) from None
            if project not in self._terms:
                raise ApiError(f"The server has not told the ceiling and the network rules of {project}.")
            self._build(project, fence, create=True)
            fence.built_at = began

    def go_round(self) -> None:
        """Brings up to date each namespace whose terms have changed, and repairs those that have waited longest."""
        listed = self._cluster.api.list(NAMESPACES, labelSelector=f"{OWNER_LABEL}={self._cluster.owner}")
        for metadata in (namespace["metadata"] for namespace in listed):
            self._fence(metadata["name"].removeprefix(f"{self._cluster.owner}-"))
        with suppress(ServerError):  # The nodes' syncs tell of it, and the last terms hold.
            self._ask_server(since=clock.now())
        with self._lock:
            fences = sorted(self._fences.items(), key=lambda item: item[1].inspected_at)
        for place, (project, fence) in enumerate(fences):
            if place < INSPECTED_IN_A_ROUND or (fence.built and fence.built != self._wanted(project)):
                with fence.lock, suppress(CannotStart, ApiError):
                    self._build(project, fence, create=False)

    def _keep(self) -> None:
        while True:
            try:
                with suppress(ApiError):  # The connection reports its own troubles.
                    if self._cluster.api.may_write():
                        self.go_round()
            except Exception:
                log.exception("Cannot keep the projects' namespaces up to date.")
            time.sleep(ROUND_EVERY_S)

    def _fence(self, project: str) -> _Fence:
        with self._lock:
            if project not in self._fences:
                self._fences[project] = _Fence(Namespace(self._cluster.api, self._cluster.owner, project))
            return self._fences[project]

    def _ask_server(self, *, since: float) -> None:
        with self._asking:
            if self._asked_at > since:
                return
            began = clock.now()
            with self._lock:
                projects = list(self._fences)[-MAX_FENCES:]
            self._take(self._cluster.server.fences(FencesRequest(projects=projects)))
            self._asked_at = began

    def _take(self, reply: FencesReply) -> None:
        self._names.refresh(hosts_in(reply.network))
        shared = reply.network.model_copy(update={"id": "", "policies": {}})
        addresses = {host: self._names.networks(host) for host in hosts_in(shared)}
        nodes, servers = sorted(set(self._node_addresses())), resolvers()
        addresses |= {server.host: self._names.networks(server.host) for server in servers}

        def egress(project: str) -> _Egress:
            policy = reply.network.policies[project]
            own = {it.host: self._names.networks(it.host) for it in policy or ()}
            return _Egress(shared.model_copy(update={"policies": {project: policy}}), addresses | own, nodes, servers)

        self._terms = {project: (ceiling, egress(project)) for project, ceiling in reply.ceilings.items()}

    def _node_addresses(self) -> Iterator[IPv4Network]:
        for node in self._cluster.nodes.all():
            for entry in node.get("status", {}).get("addresses") or ():
                with suppress(ValueError):  # a name, or IPv6
                    yield IPv4Network(entry["address"])

    def _wanted(self, project: str) -> _Wanted:
        now = clock.now()
        with self._lock:
            known = self._pods[self.namespace(project)]
            for name in [name for name, pod in known.items() if pod.expected_until and pod.expected_until < now]:
                del known[name]
            pods = list(known.values())
        gangs = {pod.gang for pod in pods if pod.gang}
        if (terms := self._terms.get(project)) is None:
            return _Wanted(gangs, None, None)
        return _Wanted(gangs, hard_limits(terms[0], (pod.requests for pod in pods)), terms[1])

    def _build(self, project: str, fence: _Fence, *, create: bool) -> None:
        namespace, wanted = fence.namespace, self._wanted(project)
        fence.inspected_at, fence.built = clock.now(), None
        with self._reporting(namespace.name, project):
            if not namespace.claim(create=create):
                return
            specs = {DENY_POLICY: policies.deny_all()}
            specs |= {GANG_POLICY + gang: policies.among_gang(gang) for gang in wanted.gangs}
            if wanted.egress:
                rules, addresses, nodes, servers = wanted.egress
                specs[EGRESS_POLICY] = policies.outward(
                    rules, project, nodes=nodes, resolvers=servers, look_up=addresses.__getitem__
                )
            namespace.set_policies(specs)
            if wanted.hard is not None:
                namespace.set_quota(wanted.hard)
            fence.built = wanted

    @contextmanager
    def _reporting(self, name: str, project: str) -> Iterator[None]:
        problems, key = self._cluster.problems, f"namespace:{name}"
        try:
            yield
        except Foreign:
            cause = f"The namespace {name} is not GPUyard's, so the project {project} cannot run in this cluster."
            handing_over = f"kubectl label namespace {name} --overwrite {OWNER_LABEL}={self._cluster.owner}"
            problems.report(key, cause, f"Remove it, or give it and all in it to the project: {handing_over}")
            raise CannotStart(f"{cause} Ask an operator.") from None
        except Terminating:
            cause = f"The namespace {name} is being deleted, and the jobs of {project} wait until it is gone."
            problems.report(key, cause, f"If this lasts, see what holds it up: kubectl describe namespace {name}")
            raise ApiError(cause) from None
        except ApiError as error:
            if error.passing or error.right:  # The connection reports these.
                raise
            if error.status in (404, 409):  # Somebody has changed it meanwhile.
                raise ApiError(error.message) from None
            cause = f"The namespace {name} cannot be set up. {error.message}"
            fix = "Exempt the agent from the policy that refuses this."
            problems.report(key, cause, fix)
            raise CannotStart(cause) from None
        problems.clear(key)

    def _note_pod(self, old: Json | None, new: Json | None) -> None:
        pod = new or old
        if pod is None or not is_ours(pod, self._cluster.owner):
            return
        metadata = pod["metadata"]
        with self._lock:
            pods = self._pods[metadata["namespace"]]
            if new and holds_room(new):
                pods[metadata["name"]] = _counted(new)
            else:
                pods.pop(metadata["name"], None)


def _counted(pod: Json) -> _Pod:
    return _Pod(requests_of(pod), (pod["metadata"].get("labels") or {}).get(GANG))
