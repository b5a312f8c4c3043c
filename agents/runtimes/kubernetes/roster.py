"""Which of the agent's pods have a member. It passes on the watch's news, and removes those that have none."""

import logging
import threading
import time
from contextlib import suppress
from typing import Protocol

from agents.runtimes.kubernetes.api import Api, ApiError, Json
from agents.runtimes.kubernetes.cache import Cache, node_of
from agents.runtimes.kubernetes.cluster import member_of
from agents.runtimes.kubernetes.handle import PodHandle
from agents.runtimes.kubernetes.labels import GANG

log = logging.getLogger(__name__)

SWEEP_EVERY_S = 10


class Watcher(Protocol):
    handle: PodHandle
    has_left: bool

    def observe(self, pod: Json, *, gone: bool = False) -> None: ...


class Roster:
    def __init__(self, api: Api, pods: Cache, owner: str) -> None:
        self._api = api
        self._pods = pods
        self._owner = owner
        self._watchers: dict[tuple[str, str], Watcher] = {}
        self._ours: dict[str, dict[str, Json]] = {}  # by namespace, then name
        self._served: set[str] = set()
        self._lock = threading.Lock()
        pods.subscribe(self._take)
        with self._lock:
            for pod in pods.all():
                if member_of(pod, owner) is not None:
                    self._ours.setdefault(pod["metadata"]["namespace"], {})[pod["metadata"]["name"]] = pod

    def add(self, watcher: Watcher) -> None:
        with self._lock:
            self._watchers[watcher.handle.namespace, watcher.handle.name] = watcher

    def serve(self, node: str) -> None:
        """Once its members have been taken over."""
        with self._lock:
            if not self._served:
                threading.Thread(target=self._keep_sweeping, name="strays", daemon=True).start()
            self._served.add(node)

    def gang_of(self, pod: Json) -> list[Json]:
        with self._lock:
            neighbours = list(self._ours.get(pod["metadata"]["namespace"], {}).values())
        return [it for it in neighbours if it["metadata"]["labels"].get(GANG) == pod["metadata"]["labels"].get(GANG)]

    def sweep(self) -> None:
        """A pod on a node that is not served yet may be about to get its member, however long that takes."""
        with self._lock:
            self._watchers = {key: watcher for key, watcher in self._watchers.items() if not watcher.has_left}
            strays = [
                pod["metadata"]
                for namespace, pods in self._ours.items()
                for name, pod in pods.items()
                if (namespace, name) not in self._watchers and node_of(pod) in self._served
            ]
        for metadata in strays:
            if not metadata.get("deletionTimestamp"):
                log.warning("Removing the pod %s/%s, which has no member.", metadata["namespace"], metadata["name"])
                with suppress(ApiError):
                    PodHandle(self._api, metadata["namespace"], metadata["name"]).delete(metadata["uid"])

    def _keep_sweeping(self) -> None:
        while True:
            time.sleep(SWEEP_EVERY_S)
            try:
                if self._pods.fresh:
                    self.sweep()
            except Exception:
                log.exception("Cannot look for stray pods.")

    def _take(self, old: Json | None, new: Json | None) -> None:
        pod = new or old
        assert pod is not None
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        with self._lock:
            if new and member_of(new, self._owner) is not None:
                self._ours.setdefault(namespace, {})[name] = new
            elif namespace in self._ours:
                self._ours[namespace].pop(name, None)
            watcher = self._watchers.get((namespace, name))
        if watcher:
            watcher.observe(pod, gone=new is None)
