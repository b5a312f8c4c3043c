"""`load_pool` gives the same object until the pool changes, so what follows from the pool alone is worked out once."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from scheduler.core.types import Node

_Made = TypeVar("_Made")


def once_per_pool(make: Callable[[Sequence[Node]], _Made]) -> Callable[[Sequence[Node]], _Made]:
    """Only the latest is kept. Threads share it."""
    latest: tuple[Sequence[Node], _Made] | None = None

    def of(pool: Sequence[Node]) -> _Made:
        nonlocal latest
        if (known := latest) is None or known[0] is not pool:
            known = pool, make(pool)
            latest = known if isinstance(pool, tuple) else latest  # A list may change.
        return known[1]

    return of
