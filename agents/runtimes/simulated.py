"""Members that execute nothing and end after `simulate_s`. They need no threads: each is a few times on disk."""

import logging
from pathlib import Path

from pydantic import BaseModel, ValidationError

from agents import clock
from agents.protocol import Action, Ending, Launch, MemberReport, Phase
from agents.runtimes.base import STOPPED_BEFORE_START, TIME_LIMIT_REACHED, Member, Outcome, Wake, clearly_later
from agents.state import write_private

log = logging.getLogger(__name__)


class Script(BaseModel):
    duration_s: float
    started: bool = False
    done_at: float | None = None  # if no limit stopped it
    outcome: Outcome  # how the member will end unless an order changes it


class SimulatedMember:
    def __init__(self, path: Path, script: Script, wake: Wake) -> None:
        self._id = int(path.stem)
        self._path = path
        self._script = script
        self._wake = wake
        self._end_reported = False

    def report(self) -> MemberReport:
        if self._ended():
            self._end_reported = True
            return self._script.outcome.report(self._id)
        return MemberReport(id=self._id, phase=Phase.RUNNING if self._script.started else Phase.READY)

    def obey(self, action: Action) -> None:
        script, now = self._script, clock.now()
        if not self._ended():
            if action is Action.STOP:
                detail = "It was stopped." if script.started else STOPPED_BEFORE_START
                script.outcome = Outcome(ending=Ending.STOPPED, detail=detail, ended_at=now)
                self.save()
            elif action is Action.RUN and not script.started:
                script.started, script.done_at = True, now + script.duration_s
                if now + script.duration_s <= script.outcome.ended_at:
                    script.outcome = Outcome(ending=Ending.EXIT, exit_code=0, ended_at=now + script.duration_s)
                self.save()
                self._wake(now)
        if not self._end_reported:
            self._wake(script.outcome.ended_at)

    def extend(self, deadline: float) -> None:
        script, outcome = self._script, self._script.outcome
        if outcome.ending is Ending.TIME_LIMIT and not self._ended() and clearly_later(deadline, outcome.ended_at):
            outcome.ended_at = deadline
            if script.done_at is not None and script.done_at <= deadline:
                script.outcome = Outcome(ending=Ending.EXIT, exit_code=0, ended_at=script.done_at)
            self.save()

    def discard(self) -> bool:
        self._path.unlink(missing_ok=True)
        return True

    def save(self) -> None:
        write_private(self._path, self._script.model_dump_json())

    def _ended(self) -> bool:
        return clock.now() >= self._script.outcome.ended_at


class SimulatedRuntime:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def recover(self, wake: Wake) -> dict[int, Member]:
        members: dict[int, Member] = {}
        for path in self._folder.glob("[0-9]*.json"):
            try:
                members[int(path.stem)] = SimulatedMember(path, Script.model_validate_json(path.read_bytes()), wake)
            except ValidationError:
                log.warning("Dropping the damaged record %s.", path)
                path.unlink()
        return members

    def admit(self, member_id: int, launch: Launch, action: Action, wake: Wake) -> Member:
        if launch.simulate_s is None:
            detail = "This node is simulated, and cannot run a real job."
            outcome = Outcome(ending=Ending.START_FAILED, detail=detail, ended_at=clock.now())
        else:
            deadline = clock.now() + launch.time_left_s
            outcome = Outcome(ending=Ending.TIME_LIMIT, detail=TIME_LIMIT_REACHED, ended_at=deadline)
        script = Script(duration_s=launch.simulate_s or 0, outcome=outcome)
        member = SimulatedMember(self._folder / f"{member_id}.json", script, wake)
        member.save()
        member.obey(action)
        wake(clock.now())
        return member
