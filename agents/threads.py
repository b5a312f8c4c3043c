"""Threads that are used again. A member needs six in its life, and starting them costs as much as a short job does.

Unlike those of a `ThreadPoolExecutor`, they have no limit, and do not keep the agent from exiting.
"""

import contextvars
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

IDLE_FOR_S = 30.0

_Errand = tuple[str, Callable[[], object], threading.Event]
_idle: list[SimpleQueue[_Errand]] = []
_lock = threading.Lock()


def run_aside(name: str, work: Callable[[], object]) -> threading.Event:
    """Begins it at once, with no context variables, as a new thread would. The event is set when it has ended."""
    with _lock:
        inbox = _idle.pop() if _idle else None
    if inbox is None:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], daemon=True).start()
    inbox.put((name, work, done := threading.Event()))
    return done


def _serve(inbox: SimpleQueue[_Errand]) -> None:
    errand: _Errand | None = inbox.get()
    while errand:
        threading.current_thread().name, work, done = errand
        try:
            contextvars.Context().run(work)
            with _lock:
                _idle.append(inbox)
        finally:
            done.set()
        del errand, work  # An idle thread must not keep a member's secrets in memory.
        errand = _next(inbox)


def _next(inbox: SimpleQueue[_Errand]) -> _Errand | None:
    try:
        return inbox.get(timeout=IDLE_FOR_S)
    except Empty:
        with _lock:
            if inbox in _idle:
                _idle.remove(inbox)
                return None
        return inbox.get()  # It was chosen just as its time ran out.
