"""A copy of all objects of one kind, which a list begins and a watch keeps up to date."""

import json
import logging
import random
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator

import urllib3

from agents import clock
from agents.runtimes.kubernetes.api import Api, ApiError, Json

log = logging.getLogger(__name__)

# The API server ends each watch after this long, so a connection that is silent for longer is dead.
WATCH_S = 30
LATE_S = 10
LONGEST_PAUSE_S = 3

Key = tuple[str, str]
Listener = Callable[[Json | None, Json | None], None]


class Cache:
    """Safe to read from any thread. Its objects are shared, and must not be changed."""

    def __init__(self, api: Api, path: str, trim: Callable[[Json], Json] = lambda whole: whole) -> None:
        self._api = api
        self._path = path
        self._trim = trim
        self._objects: dict[Key, Json] = {}
        self._by_node: dict[str, dict[Key, Json]] = defaultdict(dict)
        self._lock = threading.Lock()
        self._listeners: list[Listener] = []
        self._version = ""
        self._stopped = threading.Event()
        self.filled = threading.Event()
        self.fresh = False  # Without it, what the cache lacks may exist, and what it has may be gone.
        self.error: ApiError | None = None  # why it is not fresh

    def start(self) -> None:
        threading.Thread(target=self._follow, name=f"watch {self._path}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def subscribe(self, listener: Listener) -> None:
        """It gets each object before and after a change, on the watch's thread, and must not block."""
        self._listeners.append(listener)

    def get(self, namespace: str, name: str) -> Json | None:
        return self._objects.get((namespace, name))

    def all(self) -> list[Json]:
        with self._lock:
            return list(self._objects.values())

    def on_node(self, node: str) -> list[Json]:
        with self._lock:
            return list(self._by_node.get(node, {}).values())

    def _follow(self) -> None:
        pauses = clock.backoff(LONGEST_PAUSE_S)
        while not self._stopped.is_set():
            began = clock.now()
            try:
                if not self._version:
                    self._list()
                self._watch()
            except ApiError as error:
                self.fresh = False
                # Versions begin again when a cluster is restored, and the API server then calls ours too large.
                if error.status in (410, 504):
                    self._version = ""
                if error.status != 410:
                    self.error = error
            except Exception:
                log.exception("The watch of %s failed, and begins again.", self._path)
                self.fresh, self._version = False, ""
            if clock.now() - began > LONGEST_PAUSE_S:
                pauses = clock.backoff(LONGEST_PAUSE_S)
            self._stopped.wait(next(pauses) * random.uniform(0.5, 1))

    def _list(self) -> None:
        listed: dict[Key, Json] = {}
        version = ""
        for page in self._api.pages(self._path):
            version = page["metadata"]["resourceVersion"]
            listed |= {_key(item): self._kept(item) for item in page.get("items") or ()}
        for key in self._objects.keys() - listed.keys():
            self._put(key, None)
        for key, item in listed.items():
            self._put(key, item)
        self._version = version
        self.filled.set()

    def _watch(self) -> None:
        query = {"resourceVersion": self._version, "timeoutSeconds": WATCH_S, "allowWatchBookmarks": True}
        with self._api.stream(self._path, WATCH_S + LATE_S, watch=True, **query) as response:
            self.fresh, self.error = True, None
            for event in _events(response):
                kind, item = event["type"], event["object"]
                if kind == "ERROR":
                    raise ApiError(item.get("message", ""), item.get("code"), item.get("reason", ""))
                version = item["metadata"]["resourceVersion"]  # Trimming may drop it.
                if kind != "BOOKMARK":
                    self._put(_key(item), None if kind == "DELETED" else self._kept(item), last=item)
                self._version = version
                if self._stopped.is_set():
                    return

    def _kept(self, item: Json) -> Json:
        item["metadata"].pop("managedFields", None)
        return self._trim(item)

    def _put(self, key: Key, new: Json | None, last: Json | None = None) -> None:
        old = self._objects.get(key)
        if old and new and old["metadata"].get("uid") != new["metadata"].get("uid"):
            self._put(key, old := None)  # It was deleted and made again between two lists.
        if old == new:
            return
        with self._lock:
            if old and (node := node_of(old)):
                del self._by_node[node][key]
                if not self._by_node[node]:
                    del self._by_node[node]
            if new is None:
                del self._objects[key]
            else:
                self._objects[key] = new
                if node := node_of(new):
                    self._by_node[node][key] = new
        if new is None and last:
            old = self._kept(last)  # Its final state, which may tell why it went.
        for listener in self._listeners.copy():
            try:
                listener(old, new)
            except Exception:
                log.exception("Cannot take in the change of %s.", "/".join(key))


def node_of(pod: Json) -> str:
    return str(pod.get("spec", {}).get("nodeName", ""))


def _key(item: Json) -> Key:
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def _events(response: urllib3.BaseHTTPResponse) -> Iterator[Json]:
    rest = b""
    while block := response.read1(2**16):
        *lines, rest = (rest + block).split(b"\n")
        yield from (json.loads(line) for line in lines if line.strip())
