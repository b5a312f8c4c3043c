"""The one-command stack: servers, then the database's contents, then web, workers and agents."""

import json
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Literal

import psutil

from agents.protocol import Inventory
from portal.config.files import VARIABLES as FILE_VARIABLES
from portal.config.keeping import VARIABLES as KEEP_VARIABLES
from portal.local import banner
from portal.local.address import Address, bracketed
from portal.local.certificates import Certificates
from portal.local.child import Child, stop_together
from portal.local.data_folder import DataFolder, Saved, TlsChoice
from portal.local.errors import StackError
from portal.local.files import CODE_FOLDER, write_private
from portal.local.fleet import by_agent
from portal.local.handover import BootstrapReply, BootstrapRequest
from portal.local.interrupts import Interrupted, Interrupts
from portal.local.ports import free_port
from portal.local.programs import ensure_programs, ensure_proxy
from portal.local.proxy import Proxy, usual_port
from portal.local.readiness import missing_parts
from portal.local.rekeying import Rekeying, add_key, require_keys_kept_apart
from portal.local.servers import Postgres, Redis, ServerTls
from portal.local.supervisor import Supervisor

SERVER_ONLY = {"DATABASE_URL", "REDIS_URL", "GPUYARD_SECRET_KEY", "GPUYARD_ENCRYPTION_KEYS", "GPUYARD_AUDIT_KEYS"}
SERVER_ONLY |= set(FILE_VARIABLES)
KEYS = {"GPUYARD_SECRET_KEY", "GPUYARD_ENCRYPTION_KEYS"}
SLOW_START_S = 60


def say(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError:
        return  # Whoever was reading has gone, which is no reason to stop.


@dataclass
class Stack:
    data: DataFolder
    address: Address
    runtime: str
    fleet: dict[str, Inventory]
    gateway_port: int | None = None
    demo: bool = False
    tls: TlsChoice | Literal[False] | None = None  # None: as at the last start
    production: bool | None = None  # None: as at the last start
    new_key: bool = False
    # Not os.environ, to which the settings have added an earlier start's stack.env, maybe of another folder.
    given: dict[str, str] = field(default_factory=lambda: psutil.Process().environ())

    def run(self) -> None:
        """Returns when a signal has stopped everything."""
        with self.data.lock():
            self.supervisor = Supervisor(self.data / "processes.json", say)
            self.interrupts = Interrupts()
            self.certificates: Certificates | None = None
            self.rekeying: Rekeying | None = None
            try:
                self._start()
                while True:
                    self.supervisor.tend(starting=False)
                    if self.certificates:
                        self.certificates.renew(partial(self._hand_out, self.certificates))
                    if self.rekeying and self.rekeying.is_over():
                        self.rekeying = None
                    self.interrupts.sleep(0.25)
            except Interrupted:
                say("\nStopping GPUyard. Jobs that are running go on, and the next start finds them.")
            except OSError as error:
                raise StackError(f"GPUyard cannot go on: {error}") from error
            finally:
                self.interrupts.ignore_further()
                stop_together([self.rekeying.child] if self.rekeying else [])
                self.supervisor.stop()

    def _start(self) -> None:
        self.supervisor.stop_orphans()
        self.address.require_free()
        say(f"Starting GPUyard with the data in {self.data.path}")
        self._plan_production()
        host = Inventory.model_validate_json(self._run_once("agents", "probe", "--runtime", self.runtime))
        if self.production and host.runtime != "docker":
            raise StackError("--production needs a Docker engine, as plain processes are not isolated. Start one.")
        self.proxy: Proxy | None = None
        environment = self._start_servers(host)

        request = BootstrapRequest(url=self.address.url, host=host, fleet=self.fleet, demo=self.demo)
        reply = BootstrapReply.model_validate_json(
            self._run_once("portal.local.bootstrap", env=environment, text=request.model_dump_json())
        )
        began = datetime.now(UTC)
        self.supervisor.start(*self._control_plane(environment))
        self.supervisor.start(*self._agents(host))
        self._wait_until_ready(reply, since=began)
        saved = self.data.load()
        saved.keys_kept_apart = self._keys_kept_apart(saved)  # Only now, so that a key which was refused can go.
        saved.production = self.production
        self.data.save(saved)
        if self.proxy:
            self._start_proxy(self.proxy, environment["GPUYARD_SECRET_KEY"])
        gateway = environment["GPUYARD_GATEWAY_URL"]
        say(
            banner.compose(
                self.address,
                self.data,
                reply,
                host=host,
                simulated_nodes=len(self.fleet),
                gateway=gateway,
                certificates=self.certificates,
            )
        )
        if saved.older_encryption_keys and not self.given.get("GPUYARD_ENCRYPTION_KEYS"):
            self.rekeying = Rekeying(
                self.data, self._python("rotation", ["django", "rotate_keys"], environment), say
            ).start()

    def _plan_production(self) -> None:
        self.was_production = self.data.was_production()
        if self.production is None:
            self.production = self.was_production
            if self.production:
                say("It keeps --production from the last start. For a trial, give --no-production.")
        elif self.was_production and not self.production:
            say(
                "WARNING: this pool ran with --production, and these options make it a trial, which allows unsafe "
                "settings and jobs that are not isolated. To go back, start it with --production."
            )

    def _start_servers(self, host: Inventory) -> dict[str, str]:
        """Returns the environment of the processes that use them."""
        saved = self.data.load()
        saved.production = self.was_production  # Until this start has worked.
        require_keys_kept_apart(saved, self.given)
        if self.new_key:
            add_key(saved, self.given)
        self._plan_tls(saved)
        servers = self.servers = self._own_servers(saved)
        self.data.save(saved)
        for server in servers.values():
            child = server.prepare(ensure_programs(say), self.data.log(server.folder.name))
            self.supervisor.start(child)
            while not server.answers():
                self.supervisor.tend(starting=True)
                self.interrupts.sleep(0.05)

        given = {name: value for name, value in self.given.items() if value}
        self._plan_proxy(given, host, saved)
        chosen = {
            "GPUYARD_TRIAL": "0" if self.production else "1",
            "GPUYARD_SECRET_KEY": given.get("GPUYARD_SECRET_KEY", saved.secret_key),
            "GPUYARD_ENCRYPTION_KEYS": given.get(
                "GPUYARD_ENCRYPTION_KEYS", ",".join([saved.encryption_key, *saved.older_encryption_keys])
            ),
            "GPUYARD_PUBLIC_URL": given.get("GPUYARD_PUBLIC_URL", self.address.public_url),
            "GPUYARD_ALLOWED_HOSTS": ",".join(
                dict.fromkeys([*self._allowed_hosts, *filter(None, [given.get("GPUYARD_ALLOWED_HOSTS")])])
            ),
        } | {name: servers[name].url if name in servers else given[name] for name in ("DATABASE_URL", "REDIS_URL")}
        chosen |= self.proxy.settings if self.proxy else {"GPUYARD_GATEWAY_URL": ""}
        chosen |= {"GPUYARD_CA_FILE": self.certificates.ca_file} if self.certificates else {}
        chosen |= {name: given[name] for name in (*FILE_VARIABLES, *KEEP_VARIABLES.values()) if name in given}
        chosen |= {"GPUYARD_DEMO": "1"} if self.demo else {}
        # Keys that were kept away from the data stay away from it.
        withheld = self._keys_kept_apart(saved)
        lines = (f"{name}={shlex.quote(value)}\n" for name, value in chosen.items() if name not in withheld)
        write_private(self.data / "stack.env", "".join(lines))
        own = {"GPUYARD_DATA_DIR": str(self.data.path), "DJANGO_SETTINGS_MODULE": "portal.config.settings"}
        return self.given | chosen | own

    def _keys_kept_apart(self, saved: Saved) -> list[str]:
        return sorted(filter(self.given.get, KEYS)) if self.production else saved.keys_kept_apart

    def _plan_tls(self, saved: Saved) -> None:
        if self.tls is not None:
            saved.tls = self.tls or None
        if self.production:
            saved.tls = saved.tls or TlsChoice()
        if saved.tls:
            self.certificates = Certificates(self.data / "tls", saved.tls, self.address, self.given, say)
            self.address = self.certificates.address

    def _hand_out(self, certificates: Certificates) -> None:
        children = {child.name: child for child in self.supervisor.children}
        for server in self.servers.values():
            identity = certificates.inner if isinstance(server, Postgres) else certificates.public
            server.show(identity.pem, children[server.folder.name])
        children["web"].hang_up()
        if self.proxy:
            self.proxy.show(certificates.public, self.data / "gateway")

    @property
    def _ca_file(self) -> str:
        return self.certificates.ca_file if self.certificates else ""

    @property
    def _allowed_hosts(self) -> list[str]:
        if self.production and self.certificates:
            return [bracketed(name.removeprefix("*")) for name in self.certificates.public.names]
        return self.address.allowed_hosts

    def _plan_proxy(self, given: dict[str, str], host: Inventory, saved: Saved) -> None:
        try:
            program = ensure_proxy(say)
        except StackError as error:
            say(f"{error}\nGoing on without the gateway, so services and notebooks cannot be ordered.")
        else:
            own_ip = host.uplink.address if host.uplink else ""
            last = saved.gateway_port
            saved.gateway_port = self.gateway_port or usual_port(self.address, last=last)
            if last not in (None, saved.gateway_port) and not self.gateway_port:
                say(
                    f"Port {last} is taken, so the addresses of services move to port {saved.gateway_port}. "
                    f"To move them back, free it and start with --gateway-port {last}."
                )
            self.proxy = Proxy.plan(program, self.address, given, port=saved.gateway_port, own_ip=own_ip)
            self.data.save(saved)

    def _start_proxy(self, proxy: Proxy, secret_key: str) -> None:
        """It comes last, as it asks ever more rarely for routes that it cannot get. Its failure stops nothing else."""
        identity = self.certificates.public if self.certificates else None
        child = proxy.prepare(self.data / "gateway", self.data.log("gateway"), secret_key=secret_key, identity=identity)
        try:
            self.supervisor.start(child)
            child.wait_until(partial(proxy.answers, self._ca_file), timeout_s=SLOW_START_S)
        except StackError as error:
            say(f"{error}\nServices and notebooks cannot be reached until it works.")

    def _own_servers(self, saved: Saved) -> dict[str, Postgres | Redis]:
        """By the variable that would have named another. One that holds our own password came from stack.env."""
        servers: dict[str, Postgres | Redis] = {}
        inner = public = None
        if made := self.certificates:
            inner = ServerTls(made.inner.pem, str(made.inner_ca_file))
            public = ServerTls(made.public.pem, made.ca_file, self.address.local_name)
        if not (url := self.given.get("DATABASE_URL")) or saved.postgres_password in url:
            saved.postgres_port = free_port(preferred=saved.postgres_port)
            servers["DATABASE_URL"] = Postgres(
                self.data / "postgres", saved.postgres_port, saved.postgres_password, tls=inner
            )
        if not (url := self.given.get("REDIS_URL")) or saved.redis_password in url:
            saved.redis_port = free_port(preferred=saved.redis_port)
            servers["REDIS_URL"] = Redis(
                self.data / "redis", saved.redis_port, saved.redis_password, self.address.redis_addresses, public
            )
        return servers

    def _control_plane(self, environment: dict[str, str]) -> list[Child]:
        commands = {role: ["django", "serve", role] for role in ("web", "scheduler", "chores", "forecasts", "beat")}
        commands |= {"demo": ["django", "demo_work"]} if self.demo else {}
        environment = environment | {
            "GPUYARD_WEB_LISTEN": f"{bracketed(str(self.address.ip))}:{self.address.port}",
            "GPUYARD_TLS_CERT": str(self.certificates.server_file) if self.certificates else "",
            "GPUYARD_TLS_KEY": "",
        }
        return [self._python(name, command, environment) for name, command in commands.items()]

    def _agents(self, host: Inventory) -> list[Child]:
        commands = {"agent": ["agents", "run", "--state", str(self.data / "agent"), "--runtime", host.runtime]}
        for folder, fleet in by_agent(self.fleet, demo=self.demo).items():
            nodes = self.data / f"{folder}.json"
            write_private(nodes, json.dumps({name: node.model_dump() for name, node in fleet.items()}))
            commands[folder] = ["agents", "fleet", "--state", str(self.data / folder), "--nodes", str(nodes)]
            commands[folder] += ["--demo"] if self.demo else []
        return [self._python(name, command, self._agent_environment) for name, command in commands.items()]

    @property
    def _agent_environment(self) -> dict[str, str]:
        return {name: value for name, value in self.given.items() if name not in SERVER_ONLY}

    def _python(self, name: str, command: list[str], environment: dict[str, str]) -> Child:
        command = [sys.executable, "-u", "-m", *command]
        return Child(name, command, cwd=CODE_FOLDER, env=environment, log=self.data.log(name))

    def _run_once(self, *command: str, env: dict[str, str] | None = None, text: str = "") -> str:
        done = subprocess.run(
            [sys.executable, "-m", *command],
            cwd=CODE_FOLDER,
            env=env or self._agent_environment,
            input=text,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise StackError(
                done.stderr.strip().removeprefix("Error: ") or f"{command[0]} ended with status {done.returncode}."
            )
        return done.stdout

    def _wait_until_ready(self, reply: BootstrapReply, *, since: datetime) -> None:
        complain_at = time.monotonic() + SLOW_START_S
        while missing := missing_parts(self.address.url, reply.token, reply.nodes, since=since, ca_file=self._ca_file):
            self.supervisor.tend(starting=True)
            if time.monotonic() > complain_at:
                say(f"Still waiting for {missing}. The logs are in {self.data / 'logs'}")
                complain_at += SLOW_START_S
            self.interrupts.sleep(0.2)
