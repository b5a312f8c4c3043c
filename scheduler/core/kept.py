"""Carries a `State` from one snapshot to the next, which in a large pool differ in a few of many thousand tasks."""

from collections.abc import Mapping
from dataclasses import replace

from scheduler.core.state import State
from scheduler.core.types import Policy, Project, Snapshot, Team

# A state's tables of shapes and loads only grow.
_LASTS_S = 600


class KeptState:
    """It is only a cache: anything but a change of tasks, headrooms, promises or the time makes it start afresh."""

    def __init__(self) -> None:
        self._state: State | None = None
        self._setting: object = None
        self._made_s = self._used_s = 0.0

    def take(self, snapshot: Snapshot, policy: Policy) -> State:
        """Put it back after a whole pass. One that a pass broke off in is not used again."""
        state, self._state = self._state, None
        accounts = _without_headrooms(snapshot.projects), _without_headrooms(snapshot.teams)
        setting = policy, snapshot.nodes, accounts, snapshot.bookings, snapshot.maintenance, snapshot.history
        is_current = self._used_s <= snapshot.now_s < self._made_s + _LASTS_S and setting == self._setting
        self._setting, self._used_s = setting, snapshot.now_s
        if state is None or state.routes or not is_current:
            self._made_s = snapshot.now_s
            return State(snapshot, policy)
        _follow(state, snapshot)
        return state

    def put_back(self, state: State) -> None:
        self._state = state


def _without_headrooms(accounts: Mapping[str, Project | Team]) -> list[object]:
    return [
        (name, it.headroom is None, it if it.headroom is None else replace(it, headroom=None), _labels(it))
        for name, it in accounts.items()
    ]


def _labels(account: Project | Team) -> list[str]:
    return [quota.resource.label for quota in account.quotas]


def _follow(state: State, snapshot: Snapshot) -> None:
    running, waiting = {it.request.id: it for it in snapshot.running}, {it.id: it for it in snapshot.waiting}
    runs, queued = state.runs, state.queue.jobs
    for task in [
        task for task, run in runs.items() if not ((it := running.get(task)) is run.running or it == run.running)
    ]:
        state.finish(task)
    for task in [task for task, (old, _) in queued.items() if not ((new := waiting.get(task)) is old or new == old)]:
        state.queue.remove(task)
    for task in [task for task in running if task not in runs]:
        state.start(running[task])
    for task in [task for task in waiting if task not in queued]:
        state.submit(waiting[task])
    state.promises = snapshot.promises
    state.quotas.set_headrooms(snapshot.projects, snapshot.teams)
