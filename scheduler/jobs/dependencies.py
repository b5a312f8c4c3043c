"""Which end of an earlier job lets a later one start."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from scheduler.jobs.states import ENDED, State


class Condition(NamedTuple):
    states: tuple[State, ...]
    verb: str


# By the job file's key.
CONDITIONS = {
    "after": Condition((State.SUCCEEDED,), "succeed"),
    "after_failure": Condition((State.FAILED,), "fail"),
    "after_any": Condition(ENDED, "end"),
}


class Link(NamedTuple):
    key: str
    job_id: int
    state: str

    @property
    def is_met(self) -> bool:
        return self.state in CONDITIONS[self.key].states

    @property
    def is_broken(self) -> bool:
        return self.state in ENDED and not self.is_met


def earlier_ids(spec: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    """Each with its key, from a job file in its standard spelling."""
    return ((key, job_id) for key in CONDITIONS for job_id in spec.get(key) or ())


def without_conditions(spec: Mapping[str, Any]) -> dict[str, Any]:
    """For a job that goes on from this one, and so has nothing left to wait for."""
    return {key: value for key, value in spec.items() if key not in CONDITIONS}


def links_of(spec: Mapping[str, Any], states: Mapping[int, str]) -> list[Link]:
    return [Link(key, job_id, states[job_id]) for key, job_id in earlier_ids(spec) if job_id in states]


def waiting_message(links: list[Link]) -> str:
    unmet = {key: [str(link.job_id) for link in links if link.key == key and not link.is_met] for key in CONDITIONS}
    parts = [f"job {', '.join(ids)} to {CONDITIONS[key].verb}" for key, ids in unmet.items() if ids]
    return f"Waits for {', and for '.join(parts)}."


def broken_message(link: Link) -> str:
    return f"It was to run if job {link.job_id} should {CONDITIONS[link.key].verb}, and that ended as {link.state}."
