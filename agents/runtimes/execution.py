"""The life of one real member, on a thread of its own. Every step can be taken again after the agent is killed."""

import errno
import logging
import os
import shutil
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from agents import clock, member_ids
from agents.errors import CannotStart
from agents.files.memory import make_spare, spare_record
from agents.files.outputs import record_working_folder, send_outputs
from agents.files.storage import drop_unused_checkpoint, has_shared_checkpoint, prepare_storage
from agents.files.upload import fetch_upload
from agents.files.workspace import Workspace, bytes_under
from agents.logs.shipper import LogShipper
from agents.probes.host import boot_id
from agents.probes.usage import Holding
from agents.protocol import Action, Ending, Launch, MemberReading, Phase, Size
from agents.runtimes.base import Outcome, Wake
from agents.runtimes.driver import AUTHORITY_FILE, Driver, Exit, Visit
from agents.runtimes.life import Course, Life, Stop, describe_stop, own_ending
from agents.sealing import Seal, hidden_values, keep_key, seal_launch
from agents.server import Server
from agents.state import write_or_spare, write_private
from agents.threads import run_aside
from agents.volumes.members import unlock
from agents.volumes.vaults import Vaults

log = logging.getLogger(__name__)

SIGNAL_EVERY_S = 1.0
FULL_DISK_BYTES = 64 * 2**20
CLOSED_WITHIN_S = 7  # The monitor has then seen a full disk, and the same sync closes the node.


@dataclass(frozen=True)
class Host:
    server: Server
    driver: Driver
    local_checkpoints: Path
    vaults: Vaults
    throw_away: Callable[[Path], None]
    count_gpus: Callable[[int], dict[str, Any]]


class Record(Course):
    launch: Launch
    started_in_boot: str | None = None
    asked_port: int | None = None
    sealed: str = ""  # on the disk, the launch's secrets

    def as_stored(self) -> str:
        launch, sealed = seal_launch(self.launch)
        return self.model_copy(update={"launch": launch, "sealed": sealed}).model_dump_json()


class Execution(Life):
    _record: Record

    def __init__(self, host: Host, member_id: int, workspace: Workspace, record: Record, wake: Wake) -> None:
        super().__init__(member_id, record.launch, record, wake, has_started=record.started_in_boot is not None)
        self._host = host
        self._workspace = workspace
        seal = Seal(record.launch.sealing_key)
        self._log = LogShipper(host.server, member_id, workspace.log, hidden_values(record.launch), seal)
        self._container = host.driver.container(member_id, record.launch, workspace, self._log)

    def begin(self, action: Action | None) -> None:
        """`action` is the first order of a new member, and None for one that an earlier agent left."""
        if action is not None:
            self._action = action
            try:
                self._workspace.create()
                keep_key(self._workspace, self._launch)
                make_spare(self._workspace)
                write_private(self._workspace.record, self._record.as_stored())
            except OSError as error:
                run_aside(f"member-{self._id}", partial(self._give_up, error))
                return
            self._log.start_on_news()
        else:
            with suppress(OSError):  # The key is new after a reboot, and for a record that an older agent wrote.
                keep_key(self._workspace, self._launch)
                make_spare(self._workspace)
                self._save()
            self._log.start()
        run_aside(f"member-{self._id}", self._live)

    def enter(self, command: list[str], terminal: Size | None) -> Visit:
        return self._container.enter(command, terminal)

    def holding(self, *, with_usage: bool) -> Holding | None:
        """None once it has ended."""
        if self._phase is Phase.EXITED:
            return None
        return Holding(self._launch.gpus, self._container.usage() if with_usage and self.runs() else None)

    def vaults(self) -> list[str]:
        return [mount.vault for mount in self._launch.mounts if mount.vault and self._phase is not Phase.EXITED]

    def catch_up(self, until: float) -> None:
        """Waits to learn how a program ended while no agent ran. To report it as running would bill the gap."""
        if self._record.started_in_boot is None:
            return
        with suppress(Exception):  # The member's own thread deals with an engine that is down.
            if not self._container.is_running():
                while self._record.outcome is None and clock.now() < until:
                    time.sleep(0.02)

    def scratch_bytes(self) -> int:
        """Slow, as it visits every file."""
        if self._phase is not Phase.RUNNING or self._exit is not None or self._reason_to_stop():
            return 0
        return bytes_under(self._workspace.job_folders) + self._container.written_bytes()

    def stop_for_disk(self, detail: str) -> None:
        with self._changed:
            if self._exit is None and self._reason_to_stop() is None:
                self._record.stop = Stop(ending=Ending.DISK_LIMIT, at=clock.now(), detail=detail)
                self._save()
                self._changed.notify_all()

    def discard(self) -> bool:
        if self._phase is Phase.EXITED:
            self._host.throw_away(self._workspace.root)
            return True
        self._log.abandon()
        with self._changed:
            self._discarded.set()
            self._changed.notify_all()
        return False

    def _give_up(self, error: OSError) -> None:
        self._fail(Ending.START_FAILED, f"The node cannot write to its disk: {error.strerror}.")
        self._enter(Phase.EXITED)

    def _fail(self, ending: Ending, detail: str) -> None:
        """A full disk is not the job's fault, so it is queued again, as from a node that was lost."""
        with suppress(OSError):
            had_no_room = ending is Ending.START_FAILED and os.strerror(errno.ENOSPC).lower() in detail.lower()
            if had_no_room and shutil.disk_usage(self._workspace.root.parent).free < FULL_DISK_BYTES:
                ending, detail = Ending.VANISHED, "It could not start, because its node's disk was full."
                self._discarded.wait(CLOSED_WITHIN_S)
        super()._fail(ending, detail)

    def _live(self) -> None:
        if self._record.outcome is None:
            self._insist(self._run)
        self._insist(self._container.remove)
        try:
            self._hand_in_outputs()
        except Exception:
            log.exception("Cannot collect the outputs of member %s.", self._id, extra=member_ids.of_member(self._id))
        self._log.finish()
        self._enter(Phase.EXITED)

    def _run(self) -> None:
        if self._record.started_in_boot is None:
            self._count_gpus()  # Its totals start from this reading.
            if not self._container.has_started() and not self._start():
                return
            self._record.started_in_boot = boot_id()
            self._save()
        self._enter(Phase.RUNNING)
        run_aside(f"wait-{self._id}", self._await_exit)
        self._check_health()
        outcome = self._judge(self._supervise())
        outcome.totals = MemberReading(id=self._id, egress_bytes=self._container.last_egress(), **self._count_gpus())
        self._record.outcome = outcome
        if self._checker:
            self._checker.stop()
        self._save()

    def _connect(self, port: int, timeout_s: float) -> socket.socket:
        return self._container.connect(port, timeout_s)

    def _release(self) -> None:
        self._container.start()

    def _count_gpus(self) -> dict[str, Any]:
        return self._host.count_gpus(self._id) if self._launch.gpus else {}

    def _prepare(self) -> None:
        self._pause(0)
        launch, workspace, owner = self._launch, self._workspace, self._host.driver.owner
        if launch.simulate_s is not None:
            raise CannotStart("This node is real, and cannot run a simulated job.")
        unlocked = {
            mount.name: unlock(self._host.vaults, self._host.server, self._id, launch.uid, self._pause, mount)
            for mount in launch.mounts
            if mount.vault
        }
        storage = prepare_storage(launch, self._host.local_checkpoints, owner, self._pause, unlocked)
        for note in filter(None, (mount.note for mount in launch.mounts)):
            self._log.note(note)
        owner.take_back(workspace.root)
        workspace.make_job_folders()
        if launch.authority:
            (workspace.home / AUTHORITY_FILE).write_text(launch.authority)
        if launch.has_upload:
            fetch_upload(self._host.server, self._id, workspace.work, self._pause)
        record_working_folder(workspace)
        owner.hand_over([*workspace.job_folders, *storage.created], launch.uid, launch.gid)
        if (asked := self._record.asked_port) not in (None, self.port):
            variable = "GPUYARD_SERVICE_PORT" if launch.gang else "GPUYARD_PORT"
            self._log.note(f"Port {asked} is taken on this host, so the job must listen on ${variable}: {self.port}.")
        self._container.prepare(storage, self._pause, self._tell)

    def _await_exit(self) -> None:
        ended = self._insist(self._container.wait)
        with self._changed:
            self._exit = ended
            self._changed.notify_all()

    def _supervise(self) -> Exit:
        """Waits for the program's end, and brings it about when an order or the time limit says so."""
        while True:
            with self._changed:
                while self._exit is None and self._reason_to_stop() is None:
                    self._wait_until(self._record.deadline)
                if self._exit is not None:
                    return self._exit
            if self._record.stop is None:
                self._record.stop = Stop(ending=self._reason_to_stop() or Ending.STOPPED, at=clock.now())
                self._save()
            grace_left_s = self._record.stop.at + self._launch.grace_s - clock.now()
            patient = grace_left_s > 0 and not self._discarded.is_set()
            try:
                self._container.terminate() if patient else self._container.kill()
            except Exception as error:
                log.warning("Cannot signal member %s: %s", self._id, error, extra=member_ids.of_member(self._id))
            with self._changed:
                if self._exit is None:
                    self._changed.wait(min(grace_left_s, SIGNAL_EVERY_S) if patient else SIGNAL_EVERY_S)

    def _judge(self, ended: Exit) -> Outcome:
        stop, code = self._record.stop, ended.code
        if code != 0 and self._record.started_in_boot != boot_id():
            ending, code, detail = Ending.VANISHED, None, "The node restarted while it ran."
        elif code is None:
            ending, detail = Ending.VANISHED, "It disappeared from the node while it ran."
        elif stop and ended.at >= stop.at:
            killed = code == 128 + signal.SIGKILL and ended.at >= stop.at + self._launch.grace_s
            ending, detail = stop.ending, describe_stop(stop, self._launch, killed=killed)
        else:
            ending, detail = own_ending(code, self._launch, out_of_memory=ended.out_of_memory)
        return Outcome(ending=ending, exit_code=code, detail=detail, ended_at=ended.at)

    def _hand_in_outputs(self) -> None:
        if self._record.outcome:
            self._record.outcome.has_checkpoint = has_shared_checkpoint(self._launch)
        drop_unused_checkpoint(self._launch, self._host.local_checkpoints)
        if self._record.started_in_boot is None or self._record.outputs_sent or self._discarded.is_set():
            return
        try:
            self._host.driver.owner.take_back(self._workspace.root)
            notes = send_outputs(self._host.server, self._id, self._launch, self._workspace, self._discarded)
        except Exception as error:
            log.exception("Cannot collect the outputs of member %s.", self._id, extra=member_ids.of_member(self._id))
            notes = [f"The outputs could not be collected: {error}"]
        self._record.outputs_sent = True
        if notes:
            self._log.note("\n".join(notes))
            self._save()

    def _save(self) -> None:
        # A full disk must not keep a job from being stopped or reported.
        try:
            with self._changed:
                write_or_spare(self._workspace.record, spare_record(self._workspace), self._record.as_stored())
        except OSError as error:
            log.warning(
                "Cannot record the state of member %s: %s", self._id, error, extra=member_ids.of_member(self._id)
            )
