"""The runtime of one node of a cluster. All that it remembers is in its pods and their Secrets."""

import logging
import time
from contextlib import suppress

from agents import clock
from agents.protocol import Action, Fault, Launch
from agents.runtimes.base import Member, Wake
from agents.runtimes.kubernetes.api import ApiError, Json
from agents.runtimes.kubernetes.cluster import Cluster, member_of
from agents.runtimes.kubernetes.endings import PodCourse
from agents.runtimes.kubernetes.handle import PodHandle, course_of
from agents.runtimes.kubernetes.manifest import pod_name
from agents.runtimes.kubernetes.member import PodMember
from agents.runtimes.kubernetes.namespaces import is_in_use
from agents.runtimes.kubernetes.refusals import Refusals
from agents.runtimes.kubernetes.secrets import belongs_to, launch_in
from agents.runtimes.ports import with_port
from agents.sealing import with_key

log = logging.getLogger(__name__)


class PodRuntime:
    def __init__(self, cluster: Cluster, node: str) -> None:
        self._cluster = cluster
        self._node = node
        self._refusals = Refusals()
        self._members: dict[int, PodMember] = {}

    def recover(self, wake: Wake) -> dict[int, Member]:
        found: dict[int, Member] = {}
        for pod in self._cluster.pods.on_node(self._node):
            if (member_id := member_of(pod, self._cluster.owner)) is None:
                continue
            handle = PodHandle(self._cluster.api, pod["metadata"]["namespace"], pod["metadata"]["name"])
            try:
                course, launch = course_of(pod), self._read_launch(handle, pod, member_id)
            except ValueError:
                log.warning("Removing the pod %s/%s, which has no readable record.", handle.namespace, handle.name)
                with suppress(ApiError):  # The roster tries again.
                    handle.delete(pod["metadata"]["uid"])
                continue
            found[member_id] = member = self._member(member_id, launch, course, wake)
            member.inherit(pod)
        self._cluster.roster.serve(self._node)
        return found

    def admit(self, member_id: int, launch: Launch, action: Action, wake: Wake) -> Member:
        launch = with_port(with_key(launch), on_host_network=False, taken=())
        member = self._member(member_id, launch, PodCourse(deadline=clock.now() + launch.time_left_s), wake)
        member.begin(action)
        wake(clock.now())
        return member

    def by_member(self) -> dict[int, PodMember]:
        for member_id, member in self._members.copy().items():
            if member.has_left:
                self._members.pop(member_id, None)
        return self._members.copy()

    def faults(self) -> list[Fault]:
        return self._refusals.faults()

    def _member(self, member_id: int, launch: Launch, course: PodCourse, wake: Wake) -> PodMember:
        member = PodMember(self._cluster, self._node, member_id, launch, course, wake, self._refusals)
        self._members[member_id] = member
        self._cluster.roster.add(member)
        return member

    def _read_launch(self, handle: PodHandle, pod: Json, member_id: int) -> Launch:
        """Raises ValueError if there is none. A Secret that cannot be read just now is waited for."""
        pauses = clock.backoff()
        while True:
            try:
                secret = handle.find_secret()
                break
            except ApiError as error:
                if not self._cluster.pods.get(handle.namespace, handle.name):
                    raise ValueError("It is gone.") from None
                if error.right and not is_in_use(self._cluster.api, handle.namespace, self._cluster.owner):
                    raise ValueError("It never will be read, and all other nodes wait for this one.") from None
                if (pause_s := next(pauses)) < 0.05:
                    log.warning("Waiting for the Secret of %s/%s. %s", handle.namespace, handle.name, error)
                time.sleep(pause_s)
        launch = launch_in(secret) if secret and belongs_to(secret, pod) else None
        if launch is None or pod_name(member_id, launch) != handle.name:
            raise ValueError("It has no Secret of its own.")
        return launch
