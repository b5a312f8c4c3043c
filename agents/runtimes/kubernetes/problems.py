"""What keeps the agent from doing its work, as the cluster's page shows it."""

import logging
import threading

from agents.protocol.clusters import MAX_PROBLEMS, Problem

log = logging.getLogger(__name__)


class Problems:
    """Safe to share between threads. A problem stands until its key is cleared."""

    def __init__(self) -> None:
        self._standing: dict[str, Problem] = {}
        self._lock = threading.Lock()
        self.changed = threading.Event()

    def report(self, key: str, cause: str, fix: str, *, warning: bool = False, code: str = "", node: str = "") -> None:
        """A key is a code, and may go on after a colon to tell problems of one kind apart. A warning stops no job."""
        code = code or key.partition(":")[0][:200]
        problem = Problem(code=code, cause=_fit(cause), fix=_fit(fix), warning=warning, node=node)
        with self._lock:
            before, self._standing[key] = self._standing.get(key), problem
        if problem != before:
            log.warning("%s %s", problem.cause, problem.fix)
            self.changed.set()

    def clear(self, key: str) -> None:
        with self._lock:
            problem = self._standing.pop(key, None)
        if problem:
            log.info("This is over: %s", problem.cause)
            self.changed.set()

    def listed(self) -> list[Problem]:
        with self._lock:
            return sorted(self._standing.values(), key=lambda problem: problem.warning)[:MAX_PROBLEMS]


def _fit(text: str) -> str:
    return " ".join(text.encode(errors="replace").decode().split())[:2_000]
