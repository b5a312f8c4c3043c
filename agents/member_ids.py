"""Which job each member belongs to, for the agent's log. A member's threads know only its id."""

from collections.abc import Mapping
from typing import Any

from agents import journal
from agents.protocol import Launch

_known: dict[int, Mapping[str, Any]] = {}


def remember(member_id: int, launch: Launch) -> None:
    own = {"job_id": launch.job_id, "attempt": launch.attempt, "member_id": member_id}
    _known[member_id] = {**journal.ids.get(), **own}


def forget(member_id: int) -> None:
    _known.pop(member_id, None)


def of_member(member_id: int) -> Mapping[str, Any]:
    """For a log line's `extra`."""
    return _known.get(member_id) or {"member_id": member_id}
