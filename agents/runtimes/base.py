"""What the reconcile loop knows of a runtime."""

from collections.abc import Callable
from typing import Protocol

from pydantic import BaseModel

from agents import clock
from agents.protocol import Action, Ending, Launch, MemberReading, MemberReport, Phase

# Asks for a sync of the member's node, at the given `clock.now()` time or sooner.
Wake = Callable[[float], None]

STOPPED_BEFORE_START = "It was stopped before it started."
TIME_LIMIT_REACHED = "It reached its time limit."


def clearly_later(deadline: float, than: float) -> bool:
    """One deadline looks a little different in each reply, by the time that the reply took."""
    return deadline > than + 0.5


class Member(Protocol):
    """One member on one node. No method may block."""

    def report(self) -> MemberReport: ...

    def obey(self, action: Action) -> None:
        """Called after every sync, so the same order comes many times."""

    def extend(self, deadline: float) -> None:
        """Called after every sync. It is ignored unless it is `clearly_later`, and once the member is stopping."""

    def discard(self) -> bool:
        """Kills the member and removes its traces. False means that it is not gone yet; it wakes the node then."""


class Runtime(Protocol):
    def recover(self, wake: Wake) -> dict[int, Member]:
        """Takes over the members that an earlier agent left."""

    def admit(self, member_id: int, launch: Launch, action: Action, wake: Wake) -> Member:
        """Records a new member on disk, and begins to carry out its first order."""


class Outcome(BaseModel):
    ending: Ending
    exit_code: int | None = None
    detail: str = ""
    ended_at: float
    has_checkpoint: bool | None = None
    totals: MemberReading | None = None

    def report(self, member_id: int) -> MemberReport:
        return MemberReport(
            id=member_id,
            phase=Phase.EXITED,
            ending=self.ending,
            exit_code=self.exit_code,
            detail=self.detail.encode(errors="replace").decode()[:2_000],
            ended_ago_s=min(max(0.0, clock.now() - self.ended_at), 10**9),
            has_checkpoint=self.has_checkpoint,
            totals=self.totals,
        )
