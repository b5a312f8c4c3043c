"""Keeps the host's firewall in step with the projects' bridges and the server's rules."""

import logging
import threading
from contextlib import suppress
from pathlib import Path

from agents import clock
from agents.errors import CannotStart
from agents.protocol import NO_FIREWALL, Fault, NetworkRules
from agents.runtimes.docker.engine import ENGINE_ERRORS, explain
from agents.runtimes.docker.host_programs import HostPrograms
from agents.runtimes.docker.ruleset import BRIDGE_PREFIX, Bridge, chain_prefix, ipv4_rules, ipv6_rules
from agents.runtimes.names import Names, destination_of, hosts_in, resolvers
from agents.state import Kept, write_private

log = logging.getLogger(__name__)

LOOK_EVERY_S = 5
RELOAD_EVERY_S = 60  # Another program may have emptied the tables, as a reload of firewalld does.
TRIES = 3  # before a failure counts, as the host's other programs may be writing to the same table
SCRIPT = Path(__file__).with_name("firewall.sh").read_text()
_FAILURE = "The node cannot set its firewall, for which it needs iptables and ip6tables"


class Firewall:
    def __init__(self, state: Path, agent_id: str, programs: HostPrograms, server: str) -> None:
        self._programs = programs
        self._prefix = chain_prefix(agent_id)
        self._folder = state / "firewall"
        self._kept = Kept(state / "network.json", NetworkRules)
        self._names = Names(state)
        self._server = list(destination_of(server))  # A server that sends no rules must be reached too.
        self._bridges: dict[str, Bridge] = {}
        self._loaded: dict[str, str] | None = None
        self._loaded_at = 0.0
        self._trouble = ""
        self._news = threading.Event()
        self._lock = threading.Lock()  # for the rules and bridges, and never held for long
        self._loading = threading.Lock()

    @property
    def rules(self) -> NetworkRules:
        return self._kept.value

    def start(self, bridges: dict[str, Bridge]) -> None:
        """`bridges` are those that an earlier agent left, whose jobs may still run."""
        self._bridges = bridges
        self._news.set()
        threading.Thread(target=self._watch, name="firewall", daemon=True).start()

    def take(self, rules: NetworkRules) -> None:
        """Does not block."""
        with self._lock:
            # The server leaves out a project whose last job it has given up on. That job may not be dead yet.
            lingering = {project: it for project, it in self.rules.policies.items() if project in self._bridges}
            self._kept.value = rules.model_copy(update={"policies": lingering | rules.policies})
            self._kept.save()
        self._news.set()

    def cover(self, project: str, bridge: Bridge) -> None:
        """Returns when the project's rules are in force. Raises CannotStart."""
        with self._lock:
            self._bridges[project] = bridge
        self._load()

    def forget(self, project: str) -> None:
        with self._lock:
            self._bridges.pop(project, None)

    def faults(self) -> list[Fault]:
        return [Fault(code=NO_FIREWALL, detail=self._trouble[:200])] if self._trouble else []

    def keep_up(self) -> None:
        with suppress(CannotStart):  # It shows in `faults`.
            self._load(again=bool(self._bridges) and clock.now() - self._loaded_at > RELOAD_EVERY_S)

    def _watch(self) -> None:
        while True:
            self._news.wait(LOOK_EVERY_S)
            self._news.clear()
            try:
                self.keep_up()
            except Exception:
                log.exception("Cannot keep the firewall up to date.")

    def _load(self, *, again: bool = False) -> None:
        self._names.refresh(hosts_in(self.rules) | {destination.host for destination in self._server})
        with self._loading:
            tables = self._tables()
            if tables == self._loaded and not again:
                return
            try:
                self._run(tables)
            except (CannotStart, OSError, *ENGINE_ERRORS) as error:
                if tables == self._loaded and not isinstance(error, CannotStart):
                    return  # The engine is down, and the kernel still has the same rules.
                trouble = str(error) if isinstance(error, CannotStart) else f"{_FAILURE}: {explain(error)}"
                self._loaded, self._trouble = None, " ".join(trouble.split())
                raise CannotStart(self._trouble) from None
            self._loaded, self._loaded_at, self._trouble = tables, clock.now(), ""

    def _run(self, tables: dict[str, str]) -> None:
        self._folder.mkdir(exist_ok=True)
        self._folder.chmod(0o755)  # The script runs as root, but without the right to read others' files.
        for tool, text in tables.items():
            write_private(self._folder / tool, text)
            (self._folder / tool).chmod(0o644)
        for left in reversed(range(TRIES)):
            try:
                self._programs.run(
                    ["sh", "-c", SCRIPT, "sh", self._prefix, BRIDGE_PREFIX],
                    folders={"/rules": self._folder},
                    failure=_FAILURE,
                    network_mode="host",
                    cap_add=["NET_ADMIN", "NET_RAW"],
                )
            except CannotStart:
                if not left:
                    raise
            else:
                return

    def _tables(self) -> dict[str, str]:
        with self._lock:
            rules, bridges = self.rules, dict(self._bridges)
        rules = rules.model_copy(update={"api": list(dict.fromkeys([*self._server, *rules.api]))})
        return {
            "iptables": ipv4_rules(self._prefix, rules, bridges, resolvers(), self._names.networks),
            "ip6tables": ipv6_rules(self._prefix, bridges),
        }
