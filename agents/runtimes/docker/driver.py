"""Runs each member in an unprivileged Docker container."""

import hashlib
import os
import re
import socket
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from docker.errors import APIError, NotFound

from agents import clock
from agents.errors import AgentError, CannotStart
from agents.files.owner import Owner, RootOwner
from agents.files.storage import Storage
from agents.files.workspace import Workspace, bytes_under
from agents.logs.shipper import LogShipper
from agents.logs.stamps import parse_time_ns
from agents.options import Options
from agents.probes.usage import Usage, container_usage, traffic
from agents.protocol import Fault, Launch, RuntimeName, Size
from agents.runtimes.docker.devices import attach_devices
from agents.runtimes.docker.engine import ENGINE_ERRORS, MEMBER_LABEL, OWNER_LABEL, connect, explain
from agents.runtimes.docker.firewall import Firewall
from agents.runtimes.docker.gang import UNCONNECTED, connect_member
from agents.runtimes.docker.host_programs import HostPrograms
from agents.runtimes.docker.images import Images
from agents.runtimes.docker.networks import Networks
from agents.runtimes.docker.output import OutputCopier, show_unfinished_lines
from agents.runtimes.docker.owner import EngineOwner
from agents.runtimes.docker.ruleset import Bridge
from agents.runtimes.docker.settings import TRAFFIC, container_settings, write_control_files
from agents.runtimes.docker.sockets import ContainerSockets
from agents.runtimes.docker.visit import DockerVisit
from agents.runtimes.driver import Container, Exit, Visit
from agents.runtimes.inside import SHELL
from agents.runtimes.ports import connect_to_loopback

JUST_NOW_S = 2


class DockerDriver:
    name: RuntimeName = "docker"

    def __init__(self, state: Path, node_name: str, options: Options) -> None:
        self.api = connect()
        self.options = options
        self.images = Images(self.api, state)
        # The same after the state folder is wiped, and different for two agents that share an engine.
        self.agent_id = hashlib.sha256(os.fsencode(f"{node_name}:{state}")).hexdigest()[:10]
        self.programs = HostPrograms(self.api, self.agent_id)
        self.owner: Owner = RootOwner() if os.geteuid() == 0 else EngineOwner(self.programs)
        self.firewall = None if options.no_firewall else Firewall(state, self.agent_id, self.programs, options.server)
        self.networks = Networks(self.api, self.agent_id, self.firewall)
        self.images_without_shell: set[str] = set()
        self._impatient_api = connect(timeout_s=20)

    def folders(self) -> list[Path]:
        try:
            return [Path(self.api.info()["DockerRootDir"])]
        except (*ENGINE_ERRORS, KeyError):
            return []

    def faults(self) -> list[Fault]:
        try:
            self._impatient_api.ping()
        except ENGINE_ERRORS:
            return [Fault(code="engine_down", detail="The Docker engine does not answer. Restart it.")]
        return self.firewall.faults() if self.firewall else []

    def members_present(self) -> list[int] | None:
        try:
            listed = self._impatient_api.containers(all=True, filters={"label": f"{OWNER_LABEL}={self.agent_id}"})
        except ENGINE_ERRORS:
            return None
        labels = (container["Labels"].get(MEMBER_LABEL, "") for container in listed)
        return sorted(int(label) for label in labels if re.fullmatch("[0-9]{1,18}", label))[:5_000]

    def moment_of(self, stamp: str) -> float:
        """A past time of the engine's, on the scale of `clock.now`. One in a virtual machine has its own clock."""
        then = parse_time_ns(stamp) / 1e9
        if not 0 <= (age_s := time.time() - then) < JUST_NOW_S:
            age_s = parse_time_ns(self.api.info()["SystemTime"]) / 1e9 - then
        return clock.now() - max(0.0, age_s)

    def prune_images(self, keep_s: float, needs_room: Callable[[], bool]) -> None:
        self.images.prune(keep_s, needs_room)

    def container(self, member_id: int, launch: Launch, workspace: Workspace, log: LogShipper) -> Container:
        return DockerContainer(self, member_id, launch, workspace, log)

    def remove_strays(self, known: Collection[int], unreadable: Collection[Workspace]) -> None:
        keep = set(map(str, known))
        try:
            for container in self.api.containers(all=True, filters={"label": f"{OWNER_LABEL}={self.agent_id}"}):
                if container["Labels"].get(MEMBER_LABEL) not in keep:
                    self.remove(container["Id"])
            if self.firewall:  # Not sooner, as the containers that it works through would be taken for strays.
                self.firewall.start(self.networks.bridges())
        except ENGINE_ERRORS as error:
            raise AgentError(f"Cannot remove this agent's stale containers: {explain(error)}.") from None
        self.networks.remove_unused_later()

    def remove(self, container: str) -> None:
        with suppress(NotFound):
            self.api.remove_container(container, v=True, force=True)


class DockerContainer:
    def __init__(
        self, driver: DockerDriver, member_id: int, launch: Launch, workspace: Workspace, log: LogShipper
    ) -> None:
        self._driver = driver
        self._api = driver.api
        self._id = member_id
        self._name = f"gpuyard-{driver.agent_id}-job-{launch.job_id}-member-{member_id}"
        self._launch = launch
        self._workspace = workspace
        self._log = log
        # A folder that is there already means that an earlier agent may have made the container.
        self._may_exist = workspace.control.exists()
        self._attached = False
        self._process: tuple[str, int, bool] | None = None  # what `container_usage` needs
        self._image: dict[str, Any] = {}
        self._storage: Storage | None = None
        self._bridge: Bridge | None = None
        self._bridge_seen_at = 0.0
        self._namespace = ""
        self._sockets = ContainerSockets(driver.programs, self._name, workspace.root / "sockets")

    def has_started(self) -> bool:
        state = self._state() if self._may_exist else None
        return state is not None and not state["StartedAt"].startswith("0001")

    def is_running(self) -> bool:
        state = self._state()
        return state is not None and state["Running"]

    def prepare(self, storage: Storage, pause: Callable[[float], None], tell: Callable[[str], None]) -> None:
        write_control_files(self._launch, self._workspace)
        self._storage = storage
        try:
            self._image = self._driver.images.ensure(self._launch, self._log.note, tell, pause)
            self._driver.networks.reserve(self._id, self._launch.project)
            self._bridge = self._driver.networks.ensure(self._launch.project)
            self._bridge_seen_at = clock.now()
            self._note_policy()
            self._create()
        except ENGINE_ERRORS as error:
            raise CannotStart(f"Docker could not create the container: {explain(error)}.") from None

    def start(self) -> None:
        try:
            self._renew_rules()
            show_unfinished_lines(self._api, self._name, self._log, midway=False)
            self._attached = True
            self._api.start(self._name)
            self._connect()
        except ENGINE_ERRORS as error:
            reason = explain(error)
            if self._has_shell() and f'"{SHELL}"' in reason and "no such file" in reason:
                self._driver.images_without_shell.add(self._image["Id"])
                self._create()
                return self.start()
            if "could not select device driver" in reason:
                need = "an engine with CDI turned on" if self._driver.options.cdi else "the NVIDIA Container Toolkit"
                reason += f". The node needs {need}"
            raise CannotStart(f"Docker could not start the container: {reason}.") from None

    def wait(self) -> Exit:
        self._driver.networks.reserve(self._id, self._launch.project)
        attached, self._attached = self._attached, False
        if (state := self._state()) and state["Running"] and not attached:
            show_unfinished_lines(self._api, self._name, self._log, midway=True)
            try:
                self._connect()  # The last agent may have been killed before it could.
            except CannotStart as error:
                self._log.note(str(error))
                self.kill()
        with closing(OutputCopier(self._api, self._name, self._log)) as copier:
            copier.follow()
            with suppress(NotFound):
                self._api.wait(self._name)
            copier.copy_rest()
        state = self._state()
        if state is None or state["Status"] in ("removing", "dead"):
            return Exit(None, clock.now())
        if state["Running"]:
            raise ConnectionError("The engine stopped waiting for a container that still runs.")
        code = state["ExitCode"]
        ended_at = self._driver.moment_of(state["FinishedAt"])
        return Exit(code if 0 <= code <= 255 else None, ended_at, state["OOMKilled"])

    def usage(self) -> Usage | None:
        return container_usage(*self._process) if self._process else None

    def last_egress(self) -> int | None:
        # The job can write to this file. That cannot lower its count, as the server keeps the highest reading.
        if self._launch.gang is None or self._launch.gang.tunnel:
            with suppress(OSError), (self._workspace.control / TRAFFIC).open(errors="replace") as table:
                return traffic(table.read(2**16))[2]
        return None

    def written_bytes(self) -> int:
        found = self._api.containers(size=True, filters={"name": f"{re.escape(self._name)}$"})
        return sum(container.get("SizeRw") or 0 for container in found) + bytes_under((self._workspace.control,))

    def connect(self, port: int, timeout_s: float) -> socket.socket:
        if self._launch.gang and not self._launch.gang.tunnel:
            return connect_to_loopback(socket.socket, port, timeout_s)
        if not self._namespace:
            with suppress(*ENGINE_ERRORS):
                self._state()
        return connect_to_loopback(partial(self._sockets.make, self._namespace), port, timeout_s)

    def enter(self, command: list[str], terminal: Size | None) -> Visit:
        return DockerVisit(self._api, self._name, command, terminal)

    def terminate(self) -> None:
        # Our init ignores repeats, and misses a signal that comes before it is ready. Docker's passes each one on.
        marker = self._workspace.control / "stop"
        if marker.exists() and self._api.inspect_container(self._name)["HostConfig"].get("Init"):
            return
        with suppress(OSError):
            marker.touch()
        self._signal("SIGTERM")

    def kill(self) -> None:
        self._signal("SIGKILL")

    def remove(self) -> None:
        self._sockets.close()
        if self._may_exist:
            self._driver.remove(self._name)
        self._driver.networks.release(self._id)

    def _renew_rules(self) -> None:
        """They may have changed while it waited for its order, and after a long wait so may its network."""
        if firewall := self._driver.firewall:
            if self._bridge and clock.now() - self._bridge_seen_at < JUST_NOW_S:
                firewall.cover(self._launch.project, self._bridge)
            else:
                self._driver.networks.ensure(self._launch.project)

    def _note_policy(self) -> None:
        rules = self._driver.firewall.rules if self._driver.firewall else None
        if rules and (rules.floor, rules.policies.get(self._launch.project)) != (None, None):
            self._log.note("An egress policy limits what this job can reach. Any other connection times out.")

    def _connect(self) -> None:
        gang, control = self._launch.gang, self._workspace.control
        if not (gang and (control / UNCONNECTED).exists() and (state := self._state()) and state["Running"]):
            return
        try:
            connect_member(self._driver.programs, gang, control, container=self._name, pid=state["Pid"])
        except (CannotStart, APIError):
            if (state := self._state()) and state["Running"]:  # Without a shell it is not held back, and may be done.
                raise

    def _has_shell(self) -> bool:
        return self._image["Id"] not in self._driver.images_without_shell

    def _create(self) -> None:
        assert self._storage is not None
        launch = self._launch
        if self._may_exist:
            self._driver.remove(self._name)
        network = self._driver.networks.name(launch.project)
        settings = container_settings(
            self._api, launch, self._workspace, self._storage, self._image, network=network, has_shell=self._has_shell()
        )
        attach_devices(settings, launch, self._image, self._driver.options)
        labels = {OWNER_LABEL: self._driver.agent_id, MEMBER_LABEL: str(self._id), "gpuyard.job": str(launch.job_id)}
        try:
            self._api.create_container(name=self._name, labels=labels, **settings)
        finally:
            self._may_exist = True

    def _state(self) -> dict[str, Any] | None:
        try:
            details = self._api.inspect_container(self._name)
        except NotFound:
            return None
        self._process = (details["Id"], details["State"]["Pid"], details["HostConfig"]["NetworkMode"] != "host")
        self._namespace = details["NetworkSettings"]["SandboxKey"]
        return details["State"]

    def _signal(self, name: str) -> None:
        try:
            self._api.kill(self._name, name)
        except APIError as error:
            if error.status_code not in (404, 409):  # It has ended by itself.
                raise
