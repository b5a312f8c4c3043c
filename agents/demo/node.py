"""A simulated node that also gives readings and logs, so that the demo's pages have something to show."""

import logging
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError

from agents import clock
from agents.demo.parts import AT_REST, STEP_S, GpuState, Part
from agents.node import Findings
from agents.protocol import (
    MAX_BATCH_LINES,
    Action,
    Ending,
    Fault,
    GpuReading,
    Inventory,
    Launch,
    LogBatch,
    LogLine,
    MemberReading,
    MemberReport,
    Phase,
    SyncReply,
    Telemetry,
)
from agents.runtimes.base import Member, Wake
from agents.runtimes.simulated import SimulatedRuntime
from agents.server import Server, ServerError
from agents.state import write_private

log = logging.getLogger(__name__)

_DISK_MIB = 7_000_000
_OVERHEATED_C = 88


class Casting(BaseModel):
    """What is kept of a launch."""

    job_id: int = 0
    part: Part = Part()
    gpus: list[str] = []
    cpu_milli: int = 0
    memory_mib: int = 0
    began_at: float = 0


class Player:
    """A simulated member that plays its part. Its end is held back until its last lines have been sent."""

    def __init__(self, member_id: int, member: Member, path: Path, wake: Wake) -> None:
        self.id, self._member, self._path, self._wake = member_id, member, path, wake
        try:
            self.casting = Casting.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError):
            self.casting = Casting(began_at=clock.now())
        self._latest = member.report()
        self._lines_sent = 0
        self._silent = False
        self.gone = False

    def report(self) -> MemberReport:
        self._latest = report = self._member.report()
        if report.ending is not Ending.EXIT:
            return report
        if not self._silent:
            return MemberReport(id=self.id, phase=Phase.RUNNING)
        return report.model_copy(update={"exit_code": 1}) if self.casting.part.fault else report

    def obey(self, action: Action) -> None:
        self._member.obey(action)

    def extend(self, deadline: float) -> None:
        self._member.extend(deadline)

    def discard(self) -> bool:
        self._path.unlink(missing_ok=True)
        self.gone = True
        return self._member.discard()

    def speak(self, server: Server) -> None:
        report, part = self._latest, self.casting.part
        finished = report.ending is Ending.EXIT
        if self._silent or not (finished or report.phase is Phase.RUNNING):
            return
        steps = 1 + (int((clock.now() - self.casting.began_at) / STEP_S) if part.load else 0)
        due = range(self._lines_sent, 1 if finished else steps)[: MAX_BATCH_LINES // 2]
        lines = [LogLine(stream="stdout", text=part.line(step)) for step in due]
        if finished:
            lines += [LogLine(stream="stderr" if part.fault else "stdout", text=text) for text in part.last_lines]
        if lines:
            try:
                self._lines_sent = server.send_log(self.id, LogBatch(offset=self._lines_sent, lines=lines)).stored
            except ServerError as error:
                if not error.final:
                    return
        if finished:
            self._silent = True
            self._wake(clock.now())


class DemoNode:
    """It is both a node's runtime and its hardware. A `troubled` one has a hot GPU and an unhealthy one."""

    def __init__(self, folder: Path, inventory: Inventory, *, troubled: bool) -> None:
        self._folder, self._inventory = folder, inventory
        self._runtime = SimulatedRuntime(folder)
        self._hot, self._unhealthy = (gpu.uuid for gpu in inventory.gpus[-2:]) if troubled else ("", "")
        self.players: tuple[Player, ...] = ()  # Replaced whole, since another thread reads it.

    def recover(self, wake: Wake) -> dict[int, Member]:
        members = self._runtime.recover(wake)
        self.players = tuple(Player(number, member, self._path(number), wake) for number, member in members.items())
        return {player.id: player for player in self.players}

    def admit(self, member_id: int, launch: Launch, action: Action, wake: Wake) -> Member:
        kept = launch.model_dump(include={"job_id", "gpus", "cpu_milli", "memory_mib"})
        part, now = Part.from_env(launch.env), clock.now()
        began_at = min(part.began_at, now) if part.began_at and launch.attempt == 1 else now
        casting = Casting(part=part, began_at=began_at, **kept)
        if launch.simulate_s is not None:
            launch = launch.model_copy(update={"simulate_s": max(launch.simulate_s - (now - began_at), 0)})
        write_private(self._path(member_id), casting.model_dump_json())
        player = Player(member_id, self._runtime.admit(member_id, launch, action, wake), self._path(member_id), wake)
        self.players = (*self.players, player)
        return player

    def findings(self) -> Findings:
        self.players = tuple(player for player in self.players if not player.gone)
        now, inventory = clock.now(), self._inventory
        holders = {uuid: player.casting for player in self.players for uuid in player.casting.gpus}
        gpus: dict[str, GpuState] = {}
        for gpu in inventory.gpus:
            holder = holders.get(gpu.uuid) or Casting(part=AT_REST)
            state = holder.part.gpu(gpu.uuid, gpu.model, gpu.memory_mib or 0, job_id=holder.job_id, at=now)
            hot = state._replace(temperature_c=_OVERHEATED_C + round(4 * state.utilisation))
            gpus[gpu.uuid] = hot if gpu.uuid == self._hot else state
        members = [_reading(player, inventory, gpus, now) for player in self.players]
        telemetry = Telemetry(
            cpu_load=min(0.01 + sum(member.cpus or 0 for member in members) * 1000 / max(inventory.cpu_milli, 1), 1),
            memory_used_mib=sum(member.memory_used_mib or 0 for member in members),
            disk_mib=_DISK_MIB,
            disk_free_mib=_DISK_MIB * 2 // 3,
            gpus=[GpuReading(uuid=uuid, **state._asdict()) for uuid, state in gpus.items()],
            members=members,
        )
        fault = Fault(code="ecc", detail="It has uncorrected memory errors (simulated).", gpus=[self._unhealthy])
        return Findings(inventory, telemetry, [fault] if self._unhealthy else [])

    def heard(self, sent: Findings, reply: SyncReply) -> None:
        pass

    def _path(self, member_id: int) -> Path:
        return self._folder / f"{member_id}.part"


def start_demo_nodes(server: Server, folder: Path, inventories: Mapping[str, Inventory]) -> dict[str, DemoNode]:
    first = next((name for name, inventory in inventories.items() if len(inventory.gpus) > 1 and inventory.rack), None)
    nodes = {name: DemoNode(folder / name, it, troubled=name == first) for name, it in inventories.items()}

    def speak() -> None:
        while True:
            for player in [player for node in nodes.values() for player in node.players]:
                try:
                    player.speak(server)
                except Exception:
                    log.exception("Cannot send the log of member %s.", player.id)
            time.sleep(0.5)

    threading.Thread(target=speak, name="demo-logs", daemon=True).start()
    return nodes


def _reading(player: Player, inventory: Inventory, gpus: dict[str, GpuState], now: float) -> MemberReading:
    casting, part = player.casting, player.casting.part
    reading = MemberReading(
        id=player.id,
        cpus=part.cpus(casting.cpu_milli, job_id=casting.job_id, at=now),
        memory_used_mib=part.memory_mib(casting.memory_mib, job_id=casting.job_id, at=now),
    )
    own = [gpu for gpu in inventory.gpus if gpu.uuid in casting.gpus]
    # Totals must never fall, so the power is that of one moment.
    watts = sum(part.gpu(gpu.uuid, gpu.model, 0, job_id=casting.job_id, at=casting.began_at).power_w for gpu in own)
    totals = part.totals(max(now - casting.began_at, 0), watts)
    totals["gpu_memory_used_mib"] = sum(gpus[gpu.uuid].memory_used_mib for gpu in own)
    return reading.model_copy(update=totals) if own else reading
