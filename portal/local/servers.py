"""PostgreSQL and Redis as children. Both listen on TCP alone, and both want a password."""

import os
import pwd
import shutil
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psycopg
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from portal.local.child import Child, as_user
from portal.local.errors import StackError
from portal.local.files import write_private
from portal.local.ports import LOOPBACK

SERVER_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}


@dataclass(frozen=True)
class Postgres:
    folder: Path
    port: int
    password: str
    durable: bool = True

    @property
    def url(self) -> str:
        return f"postgresql://gpuyard:{self.password}@{LOOPBACK}:{self.port}/gpuyard"

    def prepare(self, programs: Path, log: Path) -> Child:
        user = server_user()
        if not self.folder.exists():
            self._create(programs, user)
        hand_over(self.folder, user)
        # After a crash this may name a process id that is in use again. The caller's lock keeps a second server out.
        (self.folder / "postmaster.pid").unlink(missing_ok=True)
        options = {
            "listen_addresses": LOOPBACK,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
        }
        if not self.durable:
            options |= {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off"}
        flags = [f"--{name}={value}" for name, value in options.items()]
        return Child(
            "postgres",
            [programs / "postgres", "-D", seen_by(user, self.folder), *flags],
            cwd=self.folder,
            env=SERVER_ENVIRONMENT,
            log=log,
            user=user,
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
            patience_s=60,
        )

    def answers(self) -> bool:
        try:
            psycopg.connect(self.url, connect_timeout=5).close()
        except psycopg.OperationalError as error:
            if "password authentication failed" in str(error):
                raise StackError(f"The database in {self.folder} refuses the saved password.") from error
            return False
        return True

    def _create(self, programs: Path, user: pwd.struct_passwd | None) -> None:
        # Built aside and renamed, so that an interrupted first start leaves no half-made database.
        draft = self.folder.with_name(f"{self.folder.name}.new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        hand_over(draft, user)
        where = ["-D", seen_by(user, draft)]
        locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=builtin", "--builtin-locale=C.UTF-8"]
        initdb = ["initdb", *where, *locale, "--username=gpuyard", "--auth-host=scram-sha-256", "--auth-local=reject"]
        sql = f"ALTER ROLE gpuyard PASSWORD '{self.password}'\nCREATE DATABASE gpuyard\n"
        steps = [
            ([*initdb, "--no-sync"], ""),
            (["postgres", "--single", *where, "--exit_on_error=on", "postgres"], sql),
        ]
        if self.durable:
            steps.append((["initdb", *where, "--sync-only"], ""))
        for (program, *arguments), text in steps:
            try:
                subprocess.run(
                    [programs / program, *arguments],
                    input=text,
                    cwd=draft,
                    env=SERVER_ENVIRONMENT,
                    capture_output=True,
                    text=True,
                    check=True,
                    **as_user(user),
                )
            except subprocess.CalledProcessError as error:
                raise StackError(f"Could not create the database in {self.folder}:\n{error.stderr}") from error
            except OSError as error:
                raise StackError(
                    f"Cannot run {programs / program}: {error.strerror}. "
                    "Set GPUYARD_CACHE_DIR to a folder from which every user may run programs."
                ) from error
        draft.rename(self.folder)


@dataclass(frozen=True)
class Redis:
    folder: Path
    port: int
    password: str
    addresses: tuple[str, ...] = (LOOPBACK,)

    @property
    def url(self) -> str:
        return f"redis://:{self.password}@{LOOPBACK}:{self.port}/0"

    def prepare(self, programs: Path, log: Path) -> Child:
        user = server_user()
        self.folder.mkdir(mode=0o700, exist_ok=True)
        # Nothing is saved, as Redis carries only nudges; nothing is evicted, as that would unbind Celery's queues.
        lines = [f"bind {' '.join(self.addresses)}", f"port {self.port}", f"requirepass {self.password}"]
        write_private(self.folder / "redis.conf", "\n".join([*lines, 'save ""', "maxmemory-policy noeviction", ""]))
        hand_over(self.folder, user)
        command = [str(programs / "redis-server"), f"{seen_by(user, self.folder)}/redis.conf"]
        return Child("redis", command, cwd=self.folder, env=SERVER_ENVIRONMENT, log=log, user=user)

    def answers(self) -> bool:
        try:
            with redis.Redis.from_url(self.url, socket_timeout=5, retry=Retry(NoBackoff(), 0)) as client:
                return bool(client.ping())
        except redis.RedisError:
            return False


def server_user() -> pwd.struct_passwd | None:
    """PostgreSQL refuses to run as root, and Redis has no need to."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("nobody")
    except KeyError:
        raise StackError("PostgreSQL cannot run as root, and there is no user `nobody`. Start as a user.") from None


def seen_by(user: pwd.struct_passwd | None, folder: Path) -> str:
    # The other user may be shut out of the folders above. A child enters its working folder while it is still
    # root, and this link leads there without passing through them.
    return "/proc/self/cwd" if user else str(folder)


def hand_over(folder: Path, user: pwd.struct_passwd | None) -> None:
    if user is None:
        return
    try:
        for _, _, files, descriptor in os.fwalk(folder):
            os.chown(descriptor, user.pw_uid, user.pw_gid)
            for name in files:
                if os.stat(name, dir_fd=descriptor, follow_symlinks=False).st_uid != user.pw_uid:
                    os.chown(name, user.pw_uid, user.pw_gid, dir_fd=descriptor, follow_symlinks=False)
    except PermissionError as error:
        raise StackError(f"Cannot give {folder} to the user {user.pw_name}. Keep the data on a local disk.") from error
