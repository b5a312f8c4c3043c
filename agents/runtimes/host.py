"""The runtime of a real host: members with a folder each, whose programs a driver runs."""

import logging
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agents import clock
from agents.files.memory import read_record, release_memory
from agents.files.workspace import Workspace, remove_tree
from agents.probes.usage import Holding
from agents.protocol import Action, Launch
from agents.runtimes.base import Member, Wake
from agents.runtimes.driver import Driver
from agents.runtimes.execution import Execution, Host, Record
from agents.runtimes.ports import with_port
from agents.sealing import open_launch, with_key
from agents.server import Server
from agents.threads import run_aside
from agents.volumes.vaults import Vaults

log = logging.getLogger(__name__)

CATCH_UP_S = 20  # well short of the silence after which a node is lost


class HostRuntime:
    def __init__(self, state: Path, server: Server, driver: Driver) -> None:
        self._members = state / "members"
        self._trash = state / "trash"
        self.local_checkpoints = state / "checkpoints"
        self.vaults = Vaults(state, for_others=driver.name == "docker")
        # Reads a member's GPUs as it starts and ends. The monitor, which is made from this runtime, takes it over.
        self.count_gpus: Callable[[int], dict[str, Any]] = lambda _: {}
        self._host = Host(
            server,
            driver,
            local_checkpoints=self.local_checkpoints,
            vaults=self.vaults,
            throw_away=self._throw_away,
            count_gpus=lambda member_id: self.count_gpus(member_id),
        )
        self._executions: dict[int, Execution] = {}
        for folder in (self._members, self._trash):
            folder.mkdir(mode=0o700, exist_ok=True)

    def recover(self, wake: Wake) -> dict[int, Member]:
        records, unreadable = {}, []
        for folder in self._members.iterdir():
            try:
                records[int(folder.name)] = self._read_record(int(folder.name), Workspace(folder))
            except (FileNotFoundError, NotADirectoryError, ValidationError, ValueError):
                log.warning("Removing %s, which has no readable record.", folder)
                unreadable.append(Workspace(folder))
        self._host.driver.remove_strays(records.keys(), unreadable)
        for folder in [*self._trash.iterdir(), *(workspace.root for workspace in unreadable)]:
            self._throw_away(folder)
        found = {member_id: self._execute(member_id, record, None, wake) for member_id, record in records.items()}
        until = clock.now() + CATCH_UP_S
        for execution in found.values():
            execution.catch_up(until)
        return dict(found)

    def admit(self, member_id: int, launch: Launch, action: Action, wake: Wake) -> Member:
        on_host_network = self._host.driver.name == "process" or bool(launch.gang and not launch.gang.tunnel)
        taken = [execution.port for execution in self.executions()]
        placed = with_port(with_key(launch), on_host_network=on_host_network, taken=taken)
        record = Record(launch=placed, deadline=clock.now() + launch.time_left_s, asked_port=launch.port)
        return self._execute(member_id, record, action, wake)

    def holdings(self, *, with_usage: bool = True) -> dict[int, Holding]:
        """For the monitor's thread."""
        holdings = {}
        for member_id, execution in self._executions.copy().items():
            if holding := execution.holding(with_usage=with_usage):
                holdings[member_id] = holding
            else:
                del self._executions[member_id]
        return holdings

    def executions(self) -> list[Execution]:
        return list(self._executions.values())

    def held_vaults(self) -> set[str]:
        return {vault for execution in self.executions() for vault in execution.vaults()}

    def by_member(self) -> dict[int, Execution]:
        return self._executions.copy()

    def _read_record(self, member_id: int, workspace: Workspace) -> Record:
        record = Record.model_validate_json(read_record(workspace))
        record.launch = open_launch(record.launch, record.sealed, workspace, self._host.server, member_id)
        return record

    def _execute(self, member_id: int, record: Record, action: Action | None, wake: Wake) -> Execution:
        execution = Execution(self._host, member_id, Workspace(self._members / str(member_id)), record, wake)
        self._executions[member_id] = execution
        execution.begin(action)
        return execution

    def _throw_away(self, folder: Path) -> None:
        # The rename forgets the member in one step. Deleting may take minutes.
        if folder.exists():
            release_memory(Workspace(folder))
            doomed = folder.rename(self._trash / uuid.uuid4().hex)
            run_aside("clean", partial(self._delete, doomed))

    def _delete(self, folder: Path) -> None:
        try:
            self._host.driver.owner.take_back(folder)
        except Exception as error:
            log.warning("Cannot take back %s: %s", folder, error)
        remove_tree(folder)
