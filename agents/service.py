"""Puts an agent together and runs it until a signal ends it."""

import logging
import signal
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from agents.demo.node import start_demo_nodes
from agents.door.listener import Listener, door_address
from agents.errors import AgentError
from agents.housekeeping import Housekeeper
from agents.loop import SyncLoop
from agents.monitor import Monitor
from agents.node import Hardware, Node, SimulatedHardware
from agents.options import Options
from agents.probes.host import boot_id
from agents.protocol import Credentials, Inventory, RuntimeName
from agents.runtimes.base import Runtime
from agents.runtimes.docker.driver import DockerDriver
from agents.runtimes.docker.engine import connect
from agents.runtimes.driver import Driver
from agents.runtimes.host import HostRuntime
from agents.runtimes.process import ProcessDriver
from agents.runtimes.simulated import SimulatedRuntime
from agents.server import Server
from agents.signals import keep_ignoring_to_ourselves
from agents.state import keep_clock, write_private
from agents.surveys import Surveyor
from agents.volumes.keeper import Keeper
from agents.worker import consume_forever

log = logging.getLogger(__name__)


def choose_runtime(wanted: str) -> RuntimeName:
    if wanted == "process":
        return "process"
    try:
        connect().close()
    except AgentError:
        if wanted == "docker":
            raise
        return "process"
    return "docker"


def run_host(state: Path, credentials: Credentials, wanted_runtime: str, options: Options) -> None:
    keep_ignoring_to_ourselves()
    keep_clock(state, boot_id())
    runtime = _runtime_for(state, wanted_runtime)
    options = replace(options, server=credentials.server)
    docker = DockerDriver(state, credentials.name, options) if runtime == "docker" else None
    driver: Driver = docker or ProcessDriver(state)
    server, loop, name = Server.of(credentials), SyncLoop(), credentials.name
    host = HostRuntime(state, server, driver)
    monitor = Monitor(state, driver, host.holdings, options, partial(host.holdings, with_usage=False))
    address = door_address(options.address, credentials.server)
    door = Listener(state, address, options.door_port, host.by_member, Keeper(driver, host.vaults))
    host.count_gpus = monitor.count_gpus
    node = Node(name, server, host, monitor, partial(loop.wake, name), door, docker.firewall if docker else None)
    door.start()
    host.vaults.start(host.held_vaults)
    monitor.start(partial(loop.wake, name))
    Housekeeper(state, driver, host, options).start()
    Surveyor(server, driver.owner, host.local_checkpoints).start()
    log.info("%s works for %s, with the %s runtime.", name, credentials.server, runtime)
    if runtime == "process":
        log.warning("Jobs run as plain processes of this user, and are not isolated. Install Docker for real use.")
    elif options.no_firewall:
        log.warning("With --no-firewall, jobs reach all that this host does, the pool's database included.")
    _serve(credentials, loop, [node])
    host.vaults.sweep(host.held_vaults(), linger_s=0)


def run_fleet(state: Path, credentials: Credentials, inventories: dict[str, Inventory], *, demo: bool = False) -> None:
    server, loop = Server.of(credentials), SyncLoop()
    folder = state / "simulated"
    machines: Mapping[str, tuple[Runtime, Hardware]]
    if demo:
        machines = {name: (node, node) for name, node in start_demo_nodes(server, folder, inventories).items()}
    else:
        machines = {name: (SimulatedRuntime(folder / name), SimulatedHardware(it)) for name, it in inventories.items()}
    nodes = [
        Node(name, server, runtime, hardware, partial(loop.wake, name))
        for name, (runtime, hardware) in machines.items()
    ]
    log.info("%s speaks for %s simulated nodes at %s.", credentials.name, len(nodes), credentials.server)
    _serve(credentials, loop, nodes)


def _runtime_for(state: Path, wanted: str) -> RuntimeName:
    """Keeps to the last runtime while it has members, since another would take them for lost as they ran on."""
    marker = state / "runtime"
    last = marker.read_text() if marker.exists() else ""
    if last and any((state / "members").glob("*")):
        if wanted not in ("auto", last):
            raise AgentError(f"Jobs of the {last} runtime remain in {state}. Let them end with --runtime {last} first.")
        wanted = last
    runtime = choose_runtime(wanted)
    if runtime != last:  # An agent must be able to start on a full disk.
        write_private(marker, runtime, flush=True)
    return runtime


def _serve(credentials: Credentials, loop: SyncLoop, nodes: list[Node]) -> None:
    ended = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: ended.set())
    loop.start(nodes)
    threading.Thread(target=consume_forever, args=[credentials, loop.wake], name="celery", daemon=True).start()
    # Python handles signals on this thread only, and misses one that the kernel gave to another until it wakes.
    while not ended.wait(1):
        pass
    loop.stop()
    log.info("The agent is stopping. Its jobs keep running.")
