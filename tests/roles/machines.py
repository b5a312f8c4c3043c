"""A control plane on two machines: processes of their own, with a data folder and a way to the database each."""

import signal
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager

import psycopg
import requests
from cryptography.fernet import Fernet

from portal.local.child import Child, stop_together
from portal.local.ports import free_port
from portal.local.readiness import own_session
from portal.local.servers import Postgres, Redis
from scheduler.control.lock import _TICK_LOCK
from tests.support.relay import Relay
from tests.support.services import running
from tests.support.stack import ROOT, clean_environment, wait_until

LED = ("scheduler", "beat", "forecasts")
ROLES = ("web", "chores", *LED)


class Machine:
    def __init__(self, folder, shared, postgres):
        folder.mkdir()
        self.folder, self.children, self.network = folder, {}, Relay(postgres.port)
        listen = f"127.0.0.1:{free_port()}"
        self.url = f"http://{listen}"
        self.env = clean_environment() | shared
        self.env |= {
            "DATABASE_URL": postgres.url.replace(f":{postgres.port}/", f":{self.network.port}/"),
            "GPUYARD_DATA_DIR": str(folder / "data"),
            "GPUYARD_WEB_LISTEN": listen,
            "GPUYARD_PUBLIC_URL": self.url,
        }

    def serve(self, *roles):
        for role in roles:
            alive = {"GPUYARD_ALIVE_FILE": str(self.folder / f"{role}.alive")}
            self.start(role, ["manage.py", "serve", role], self.env | alive)

    def start(self, name, arguments, env):
        self.children[name] = Child(name, [sys.executable, *arguments], ROOT, env, self.folder / f"{name}.log")
        self.children[name].start()

    def manage(self, *arguments):
        command = [sys.executable, "manage.py", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=ROOT, env=self.env, **pipes)

    def pid(self, role):
        return self.children[role].process.pid

    def signal(self, number, *roles):
        for role in roles:
            self.children[role].process.send_signal(number)

    def said(self, role):
        return self.children[role].log.read_text()

    def is_ready(self, role):
        try:
            with own_session("") as session:
                return session.get(f"{self.url}/readyz?role={role}", timeout=60).ok
        except requests.RequestException:
            return False

    def close(self):
        self.network.mend()
        self.signal(signal.SIGCONT, *self.children)
        stop_together(list(self.children.values()))
        self.network.close()
        print(*(child.last_words(25) for child in self.children.values()), sep="\n")


class ControlPlane:
    def __init__(self, first, second, database):
        self.first, self.second, self._database = first, second, database

    def rows(self, sql):
        return self._database.execute(sql).fetchall()

    def wait_for(self, role, *, leader, standby=None):
        """By what the processes report, and the page shows."""
        wanted = {(leader.pid(role), True)} | ({(standby.pid(role), False)} if standby else set())
        fresh = f"SELECT pid, leads FROM portal_process WHERE role = '{role}' AND seen_at > now() - interval '5 s'"
        wait_until(lambda: set(self.rows(fresh)) == wanted, lambda: f"{role} to be {wanted}: {self.rows(fresh)}")

    @contextmanager
    def in_a_tick(self):
        """Inside, a scheduler holds the tick's lock, and cannot let it go."""
        waiting = f"""SELECT FROM pg_locks held JOIN pg_locks wanted USING (pid)
            WHERE held.locktype = 'advisory' AND held.objid = {_TICK_LOCK} AND held.granted AND NOT wanted.granted"""
        with self._database.transaction():
            self._database.execute("LOCK TABLE scheduler_node")
            wait_until(lambda: self.rows(waiting), "a tick")
            yield


@contextmanager
def two_machines(folder, files):
    postgres = Postgres(folder / "postgres", free_port(), "for-tests-only", durable=False)
    with ExitStack() as made:
        database = made.enter_context(psycopg.connect(made.enter_context(running(postgres)), autocommit=True))
        shared = files | {
            "REDIS_URL": made.enter_context(running(Redis(folder / "redis", free_port(), "for-tests-only"))),
            "GPUYARD_TRIAL": "1",
            "GPUYARD_SECRET_KEY": "for-tests-only",
            "GPUYARD_ENCRYPTION_KEYS": Fernet.generate_key().decode(),
            "GPUYARD_NODE_LOST_AFTER_S": "3600",
        }
        machines = [made.enter_context(closing(Machine(folder / it, shared, postgres))) for it in ("first", "second")]
        yield ControlPlane(*machines, database)
