"""The scale benchmark's nodes: the agent's own loop and simulated runtime, with readings, and a note of each sync.

It reads site.json in the folder that it is given, and appends to syncs.txt there.
"""

import json
import logging
import sys
import threading
import time
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from agents import clock
from agents.loop import SyncLoop
from agents.node import Findings, Node
from agents.protocol import Action, Credentials, Ending, Inventory, Launch, SyncReply, SyncRequest, Telemetry
from agents.runtimes.base import Member, Outcome, Wake
from agents.runtimes.simulated import Script, SimulatedMember, SimulatedRuntime
from agents.server import Server
from agents.worker import consume_forever

_WATTS = 400
_CONNECTIONS = 16  # When the server is slow, nodes queue for these, which real ones would not.


class TimedServer(Server):
    def __init__(self, credentials: Credentials, notes: TextIO) -> None:
        super().__init__(credentials.server, credentials.token)
        self._notes, self._writing = notes, threading.Lock()

    def sync(self, request: SyncRequest) -> SyncReply:
        began = time.time()
        reply = super().sync(request)
        with self._writing:
            self._notes.write(f"{request.node} {began:.3f} {time.time() - began:.4f}\n")
        return reply


class Machine:
    """A node's runtime and its hardware. Every GPU and member has readings, and a tenth of the members are idle."""

    def __init__(self, folder: Path, inventory: Inventory, members: list[dict[str, Any]]) -> None:
        self._folder, self._inventory, self._first = folder, inventory, members
        self._runtime = SimulatedRuntime(folder)
        self._held = {it["id"]: (it["gpus"], clock.now()) for it in members}

    def recover(self, wake: Wake) -> dict[int, Member]:
        members: dict[int, Member] = {}
        for it in self._first:
            outcome = Outcome(ending=Ending.EXIT, exit_code=0, ended_at=clock.now() + it["left_s"])
            script = Script(duration_s=it["left_s"], started=True, done_at=outcome.ended_at, outcome=outcome)
            members[it["id"]] = SimulatedMember(self._folder / f"{it['id']}.json", script, wake)
        return members

    def admit(self, member_id: int, launch: Launch, action: Action, wake: Wake) -> Member:
        self._held[member_id] = launch.gpus, clock.now()
        return self._runtime.admit(member_id, launch, action, wake)

    def findings(self) -> Findings:
        now, members, loads = clock.now(), [], {}
        for member_id, (gpus, since) in self._held.items():
            load, age_s = (0.85 + now % 10 / 100 if member_id % 10 else 0), now - since
            loads |= dict.fromkeys(gpus, load)
            totals = {"gpu_energy_j": age_s * _WATTS * len(gpus), "gpu_busy_s" if load else "gpu_idle_s": age_s}
            totals |= dict.fromkeys(("received_bytes", "sent_bytes", "egress_bytes"), int(age_s * 1000))
            members.append({"id": member_id, "cpus": 4 * load, "memory_used_mib": 9000, **totals})
        card = {"memory_used_mib": 40_000, "temperature_c": 60, "power_w": _WATTS, "energy_j": now * _WATTS}
        gpus = [{"uuid": it.uuid, "utilisation": loads.get(it.uuid, 0), **card} for it in self._inventory.gpus]
        host = {"cpu_load": now % 10 / 20, "memory_used_mib": 64_000, "disk_mib": 7_000_000, "disk_free_mib": 5_000_000}
        return Findings(self._inventory, Telemetry.model_validate({"gpus": gpus, "members": members, **host}))

    def heard(self, sent: Findings, reply: SyncReply) -> None:
        self._held = {it.id: self._held[it.id] for it in reply.orders if it.id in self._held}


def main(folder: Path) -> None:
    logging.basicConfig(level=logging.WARNING)
    site = json.loads((folder / "site.json").read_text())
    credentials, loop = Credentials.model_validate(site["credentials"]), SyncLoop(_CONNECTIONS)
    server = TimedServer(credentials, (folder / "syncs.txt").open("a", buffering=1))
    nodes = []
    for name, node in site["nodes"].items():
        machine = Machine(folder / "members" / name, Inventory.model_validate(node["inventory"]), node["members"])
        nodes.append(Node(name, server, machine, machine, partial(loop.wake, name)))
    loop.start(nodes)
    threading.Thread(target=consume_forever, args=[credentials, loop.wake], daemon=True).start()
    threading.Event().wait()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
