"""What a real member is, on a host or in a cluster: its orders, its time limit, its phases and its ending."""

import logging
import signal
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pydantic import BaseModel

from agents import clock, member_ids
from agents.door.traffic import TrafficMeter
from agents.errors import CannotStart, Interrupted
from agents.logs.masking import Masker
from agents.protocol import Action, Ending, Launch, MemberReport, Phase
from agents.runtimes.base import STOPPED_BEFORE_START, TIME_LIMIT_REACHED, Outcome, Wake, clearly_later
from agents.runtimes.driver import Exit
from agents.runtimes.health import HealthChecker
from agents.sealing import hidden_values

log = logging.getLogger(__name__)
Result = TypeVar("Result")


class Stop(BaseModel):
    ending: Ending
    at: float
    detail: str = ""


class Course(BaseModel):
    """How far a member has come. It is stored, so that a later agent can go on from there."""

    deadline: float
    stop: Stop | None = None
    outcome: Outcome | None = None
    outputs_sent: bool = False
    has_listened: bool = False


class Life(ABC):
    def __init__(self, member_id: int, launch: Launch, record: Course, wake: Wake, *, has_started: bool) -> None:
        member_ids.remember(member_id, launch)
        self._id = member_id
        self._launch = launch
        self._record = record
        self._wake = wake
        self._phase = Phase.RUNNING if has_started else Phase.PREPARING
        self._action = Action.PREPARE
        self._exit: Exit | None = None
        self._pulling = ""
        self.port = launch.port
        self.traffic = TrafficMeter(listening=record.has_listened)
        self._checker: HealthChecker | None = None
        self._changed = threading.Condition()
        self._discarded = threading.Event()

    def report(self) -> MemberReport:
        phase = self._phase
        if self._record.outcome:
            return self._record.outcome.report(self._id).model_copy(update={"phase": phase})
        return MemberReport(
            id=self._id,
            phase=phase,
            pulling=self._pulling if phase is Phase.PREPARING else "",
            traffic=self.traffic.report() if self.port else None,
            health=self._checker.health if self._checker else None,
        )

    def runs(self) -> bool:
        return self._phase is Phase.RUNNING and self._exit is None and self._record.outcome is None

    def connect(self, port: int | None = None, *, timeout_s: float) -> socket.socket:
        """To the port that it serves, or another. It blocks, and raises OSError."""
        if not (self.runs() and (port := port or self.port)):
            raise ConnectionRefusedError("It serves no port now")
        return self._connect(port, timeout_s)

    def awaits_port(self) -> bool:
        return self.port is not None and self.runs() and not self.traffic.listening

    def knock(self) -> None:
        with suppress(OSError), self.connect(timeout_s=1):
            self.traffic.listening = self._record.has_listened = True
            self._save()
            self._wake(clock.now())

    def extend(self, deadline: float) -> None:
        with self._changed:
            running = self._record.outcome is None and self._reason_to_stop() is None
            if running and clearly_later(deadline, self._record.deadline):
                self._record.deadline = deadline
                self._save()

    def obey(self, action: Action) -> None:
        with self._changed:
            if action is not self._action and self._action is not Action.STOP:
                self._action = action
                self._changed.notify_all()

    @abstractmethod
    def _prepare(self) -> None:
        """Does all that can be done before the order to run."""

    @abstractmethod
    def _release(self) -> None:
        """Lets the program begin."""

    @abstractmethod
    def _connect(self, port: int, timeout_s: float) -> socket.socket: ...

    @abstractmethod
    def _save(self) -> None:
        """Must not block, nor raise."""

    def _start(self) -> bool:
        try:
            self._prepare()
            if self._action is Action.PREPARE:
                self._enter(Phase.READY)
            with self._changed:
                while self._action is Action.PREPARE and self._reason_to_stop() is None:
                    self._wait_until(self._record.deadline)
            self._pause(0)
            self._release()
        except Interrupted:
            ending = self._reason_to_stop() or Ending.STOPPED
            late = "It reached its time limit before it could start."
            self._fail(ending, late if ending is Ending.TIME_LIMIT else STOPPED_BEFORE_START)
        except CannotStart as error:
            self._fail(error.ending, str(error))
        except Exception as error:
            log.warning(
                "Cannot start member %s.",
                self._id,
                exc_info=not isinstance(error, OSError),
                extra=member_ids.of_member(self._id),
            )
            self._fail(Ending.START_FAILED, f"The node could not start it: {error}.")
        return self._record.outcome is None

    def _check_health(self) -> None:
        if self._launch.health and self.port and not self._checker:
            self._checker = HealthChecker(self._launch.health, self.port, self.connect, lambda: self._wake(clock.now()))
            self._checker.start(f"health-{self._id}")

    def _tell(self, news: str) -> None:
        self._pulling = news
        self._wake(clock.now())

    def _reason_to_stop(self) -> Ending | None:
        if self._record.stop:
            return self._record.stop.ending
        if self._action is Action.STOP or self._discarded.is_set():
            return Ending.STOPPED
        return Ending.TIME_LIMIT if clock.now() >= self._record.deadline else None

    def _pause(self, seconds: float) -> None:
        with self._changed:
            if self._changed.wait_for(self._reason_to_stop, seconds):
                raise Interrupted

    def _wait_until(self, moment: float) -> None:
        self._changed.wait(min(moment - clock.now(), threading.TIMEOUT_MAX))

    def _enter(self, phase: Phase) -> None:
        self._phase = phase
        self._wake(clock.now())

    def _fail(self, ending: Ending, detail: str) -> None:
        detail = Masker(hidden_values(self._launch)).mask(detail)
        self._record.outcome = Outcome(ending=ending, detail=detail, ended_at=clock.now())
        self._save()

    def _insist(self, step: Callable[[], Result]) -> Result:
        """Outlasts an engine that is down. Giving up would free GPUs that the member may still be using."""
        pauses, trouble = clock.backoff(), ""
        while True:
            try:
                return step()
            except Exception as error:
                if type(error).__name__ != trouble:
                    trouble = type(error).__name__
                    log.warning(
                        "Member %s is held up, and the agent keeps trying: %r",
                        self._id,
                        error,
                        extra=member_ids.of_member(self._id),
                    )
                time.sleep(next(pauses))


def describe_stop(stop: Stop, launch: Launch, *, killed: bool) -> str:
    detail = TIME_LIMIT_REACHED if stop.ending is Ending.TIME_LIMIT else stop.detail or "It was stopped."
    return detail + f" It was killed, as it had not exited {launch.grace_s:g} s after SIGTERM." * killed


def own_ending(code: int, launch: Launch, *, out_of_memory: bool) -> tuple[Ending, str]:
    """Of a program that nobody told to stop."""
    if code != 0 and out_of_memory:
        return Ending.OUT_OF_MEMORY, f"It ran out of memory, and was killed at its limit of {launch.memory_mib:,} MiB."
    return Ending.EXIT, _describe_exit(code)


def _describe_exit(code: int) -> str:
    hint = {126: ", which means that a command could not be run", 127: ", which means that a command was not found"}
    with suppress(ValueError):
        if code > 128:
            hint[code] = f", as after {signal.Signals(code - 128).name}"
    return f"The program exited with code {code}{hint.get(code, '')}."
