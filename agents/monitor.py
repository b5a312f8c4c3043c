"""Watches a real host on a thread of its own, so that a driver that hangs holds up no sync."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from agents import clock
from agents.health.gpus import Heat, foreign_use, memory_faults, new_ecc_errors
from agents.health.host import Disks
from agents.health.xids import XidListener
from agents.mig.orders import Cutter
from agents.node import Findings
from agents.options import Options
from agents.probes import readings
from agents.probes.dcgm import Exporter
from agents.probes.inventory import take_inventory
from agents.probes.members import MemberMeter
from agents.probes.nvml import Card, Nvml
from agents.probes.usage import Holding
from agents.protocol import Fault, Inventory, SyncReply, Telemetry
from agents.runtimes.driver import Driver
from agents.state import Kept
from agents.threads import run_aside

log = logging.getLogger(__name__)

LOOK_EVERY_S = 5.0
INVENTORY_EVERY_S = 60
STALE_AFTER_S = 60
COUNT_WITHIN_S = 2
_STUCK = Fault(code="checks_stuck", detail="The host's checks do not finish. Its NVIDIA driver or a disk may hang.")


class _Health(BaseModel):
    unreported: list[Fault] = []  # lasting faults, which happen once and must not be lost
    ecc_errors: dict[str, int] = {}


class Monitor:
    """Only one thread may call `look` and `step`. Call `look` once before anything else."""

    def __init__(
        self,
        state: Path,
        driver: Driver,
        holdings: Callable[[], dict[int, Holding]],
        options: Options,
        bare_holdings: Callable[[], dict[int, Holding]] | None = None,
    ) -> None:
        self._driver = driver
        self._holdings = holdings
        self._bare_holdings = bare_holdings or holdings  # without their usage, which is slow to read
        self._cards: list[Card] = []  # as of the last look
        self._options = options
        self._nvml = Nvml()
        self._xids = XidListener()
        self._cutter = Cutter(state, self._nvml, before_cut=self._stop_listening)
        self._heat = Heat()
        self._disks = Disks([state, *driver.folders()], options.min_free_disk * 1024)
        self._cpu_load = readings.CpuLoad()
        self._members = MemberMeter(state)
        self._exporter = Exporter(options.dcgm) if options.dcgm else None
        self._health = Kept(state / "health.json", _Health)
        self._lock = threading.Lock()  # guards `_health`
        self._reading = threading.Lock()  # An energy counter that was read out of turn would seem to have begun again.
        self._shape: object = None
        self._containers: list[int] | None = None
        self._inventory_at = self._looked_at = clock.now()
        self._findings: Findings

    def start(self, wake: Callable[[], None]) -> None:
        self.look()
        if self._nvml.trouble:
            log.warning("The NVIDIA driver does not answer, so this host offers no GPU: %s", self._nvml.trouble)
        threading.Thread(target=self._watch, args=[wake], name="monitor", daemon=True).start()

    def findings(self) -> Findings:
        found, stuck = self._findings, clock.now() - self._looked_at > STALE_AFTER_S
        faults = [*self._health.value.unreported, *found.faults, *[_STUCK] * stuck]
        return Findings(found.inventory, None if stuck else found.telemetry, faults, found.recuts)

    def heard(self, sent: Findings, reply: SyncReply) -> None:
        self._cutter.orders = reply.recuts
        if any(fault.lasting for fault in sent.faults):
            with self._lock:
                health = self._health.value
                health.unreported = [fault for fault in health.unreported if fault not in sent.faults]
                self._health.save()

    def step(self, wait_s: float, wake: Callable[[], None]) -> None:
        """Listens for XIDs, and then looks. The server hears at once of all news but readings."""
        if faults := self._xids.wait(wait_s):
            self._keep(faults)
            wake()  # Before the job dies of it, and takes the blame.
        before = self.findings()
        self.look()
        after = self.findings()
        if (after.inventory, after.faults, after.recuts) != (before.inventory, before.faults, before.recuts):
            wake()
        for fault in after.faults:
            if fault not in before.faults and not fault.lasting:
                _log(fault)

    def look(self) -> None:
        self._containers = self._driver.members_present()  # A busy engine is slow to list, and no start waits for it.
        with self._reading:
            self._look()

    def count_gpus(self, member_id: int) -> dict[str, Any]:
        """Reads a member's GPUs at once, for any thread: it may start and end between two looks."""
        run_aside(f"count-{member_id}", partial(self._count, member_id)).wait(COUNT_WITHIN_S)
        return self._members.gpu_totals(member_id)

    def _count(self, member_id: int) -> None:
        with self._reading:
            holdings = self._bare_holdings()
            own = set(holdings[member_id].gpus if member_id in holdings else ())
            cards = [card for card in self._cards if any(device.uuid in own for device in card.devices)]
            self._members.count(holdings, cards, [gpu for card in cards for gpu in readings.read_gpus(card)])

    def _look(self) -> None:
        self._cards = []  # A re-cut spoils their handles.
        recuts = self._cutter.work()
        cards = self._cards = self._nvml.cards()
        self._xids.watch(cards)
        processes = readings.gpu_processes(cards)
        holdings = self._holdings()
        self._note_ecc_errors(cards)
        faults = [
            *self._driver.faults(),
            *self._disks.faults(),
            *(fault for card in cards for fault in (*memory_faults(card), *self._heat.faults(card))),
            *foreign_use(processes, holdings.values(), self._options.allow_process),
        ]
        self._findings = Findings(self._inventory(cards), self._telemetry(cards, holdings, processes), faults, recuts)
        self._looked_at = clock.now()

    def _stop_listening(self) -> None:
        """A re-cut closes the session, and the XIDs that wait in it."""
        while faults := self._xids.wait(0.001):
            self._keep(faults)
        self._xids.close()

    def _watch(self, wake: Callable[[], None]) -> None:
        while True:
            try:
                self.step(LOOK_EVERY_S, wake)
            except Exception:
                log.exception("Cannot read the state of this host.")
                time.sleep(LOOK_EVERY_S)

    def _inventory(self, cards: list[Card]) -> Inventory:
        shape = [(card.uuid, card.mig_mode, [device.uuid for device in card.devices]) for card in cards]
        if shape == self._shape and clock.now() - self._inventory_at < INVENTORY_EVERY_S:
            return self._findings.inventory
        inventory = take_inventory(self._driver.name, self._options, self._nvml, cards)
        self._shape, self._inventory_at = shape, clock.now()
        return inventory

    def _telemetry(self, cards: list[Card], holdings: dict[int, Holding], processes: readings.Processes) -> Telemetry:
        gpus = [gpu for card in cards for gpu in readings.read_gpus(card)]
        if self._exporter and gpus:
            gpus = self._exporter.fill(cards, gpus)
        disk = readings.fullest_disk(self._disks.folders)
        return Telemetry(
            cpu_load=self._cpu_load(),
            memory_used_mib=readings.memory_used_mib(),
            disk_free_mib=disk[1] if disk else None,
            disk_mib=disk[2] if disk else None,
            gpus=gpus,
            members=self._members.read(holdings, cards, gpus, processes),
            containers=self._containers,
        )

    def _note_ecc_errors(self, cards: list[Card]) -> None:
        seen = dict(self._health.value.ecc_errors)
        faults = [fault for card in cards for fault in new_ecc_errors(card, seen)]
        if seen != self._health.value.ecc_errors:
            self._health.value.ecc_errors = seen
            self._keep(faults)

    def _keep(self, faults: list[Fault]) -> None:
        with self._lock:
            health = self._health.value
            for fault in faults:
                if fault not in health.unreported:
                    _log(fault)
                    health.unreported = [*health.unreported, fault]
            self._health.save()


def _log(fault: Fault) -> None:
    log.warning("%s: %s", ", ".join(fault.gpus) or "This host takes no job", fault.detail)
