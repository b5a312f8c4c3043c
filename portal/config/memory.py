"""How a web process manages its memory."""

import ctypes
import gc

_M_ARENA_MAX = -8  # from glibc's malloc.h


def share_one_heap() -> None:
    """Call it before threads start. By default glibc gives each a heap of its own, which keeps what it has freed.

    Every thread that had once read a large pool's plans would keep over 30 MB.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def settle_memory() -> None:
    """Takes what is loaded so far out of the collector's sight, or a large page would wait while it is walked."""
    gc.collect()
    gc.freeze()
    # Such a page makes 100,000 objects that die with it. By default they are walked several times each.
    gc.set_threshold(50_000)
