"""A pool's state in words. None of them holds an amount of money, since every user may read them."""

from projects.wording import counted
from scheduler.scaling.models import Mode, NodePool
from scheduler.scaling.types import Verdict

OBSTACLES = {
    "maximum": "is at its maximum",
    "hosts": "has no host left to power on",
    "cap": "has reached its spending cap",
    "failing": "rests after a failure of its provider",
    "cluster": "waits for its cluster's agent to work again",
    "cooldown": "is cooling down after its last change",
    "threshold": "has reached none of its thresholds",
}


def hold_reason(pool: NodePool, verdict: Verdict) -> str:
    wish = f"{counted(verdict.wanting, 'waiting job')} could use more nodes" if verdict.wanting else "It lacks nodes"
    return f"{wish}, but the pool {OBSTACLES[verdict.obstacle]}."


def status_of(pool: NodePool, verdict: Verdict) -> str:
    if pool.mode == Mode.RECOMMEND and verdict.add:
        return f"It would add {counted(verdict.add, 'node')}."
    if pool.mode == Mode.RECOMMEND and verdict.drain:
        return f"It would release {counted(len(verdict.drain), 'node')}."
    if verdict.obstacle:
        return hold_reason(pool, verdict)
    if verdict.awaited_by:
        jobs = counted(len(verdict.awaited_by), "job")
        if pool.fault:
            return f"It has asked for nodes for {jobs}, but its provider has been failing."
        return f"Nodes are on their way for {jobs}."
    return "No waiting job needs another of its nodes."
