"""The core's two doors: `decide` for one snapshot, and `advance` for a state that is played forward."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from scheduler.core.explain import Explainer
from scheduler.core.kept import KeptState
from scheduler.core.migration import Migration
from scheduler.core.state import State
from scheduler.core.sweep import Sweep
from scheduler.core.types import Plan, Policy, Snapshot


@contextmanager
def _without_collector() -> Iterator[None]:
    """A large pass makes so many short-lived objects that looking for cycles among them would take a third of it."""
    if was_on := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_without_collector()
def decide(snapshot: Snapshot, policy: Policy, kept: KeptState | None = None) -> Plan:
    """With the same `kept` in every call, the plans are the same, and what has not changed is not worked out again."""
    state = kept.take(snapshot, policy) if kept else State(snapshot, policy)
    sweep = Sweep(state, snapshot.now_s, thorough=True)
    sweep.run()
    _migrate(sweep)
    # Reasons come last, so that they describe what the next pass will find.
    waits = Explainer(sweep).waits()
    if kept:
        sweep.close()
        kept.put_back(state)
    return Plan(tuple(sweep.starts), waits, tuple(sweep.evictions), tuple(sweep.promises), tuple(sweep.moves))


def advance(state: State, now_s: float, *, migrate: bool = False) -> Plan:
    """One pass, applied to the state. It gives no reasons, and may leave out protection that changes nothing."""
    # A job that migrates must keep clear of all protection.
    sweep = Sweep(state, now_s, thorough=migrate and state.routes is not None and state.routes.migrates)
    sweep.run()
    if migrate:
        _migrate(sweep)
    sweep.close()
    return Plan(tuple(sweep.starts), {}, tuple(sweep.evictions), state.promises, tuple(sweep.moves))


def _migrate(sweep: Sweep) -> None:
    if (routes := sweep.state.routes) and routes.migrates:
        Migration(sweep).run()
