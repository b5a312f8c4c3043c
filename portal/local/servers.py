"""PostgreSQL and Redis as children. Both listen on TCP alone, and both want a password."""

import os
import pwd
import shutil
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import psycopg
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from portal.config.connections import verifying_redis_url
from portal.local.address import bracketed
from portal.local.child import Child, as_user, stop_together
from portal.local.errors import StackError
from portal.local.files import write_private
from portal.local.ports import LOOPBACK

SERVER_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}
CERTIFICATE = "server-with-key.pem"


@dataclass(frozen=True)
class ServerTls:
    """A server that has this takes no plain connection."""

    pem: str = field(repr=False)
    ca_file: str
    name: str = LOOPBACK


@dataclass(frozen=True)
class Postgres:
    folder: Path
    port: int
    password: str
    durable: bool = True
    tls: ServerTls | None = None

    @property
    def url(self) -> str:
        query = f"?sslmode=verify-full&sslrootcert={quote(self.tls.ca_file)}" if self.tls else ""
        return f"postgresql://gpuyard:{self.password}@{LOOPBACK}:{self.port}/gpuyard{query}"

    def prepare(self, programs: Path, log: Path) -> Child:
        user = server_user()
        if not self.folder.exists():
            self._create(programs, user)
        if self.tls:
            place_file(self.folder / CERTIFICATE, self.tls.pem, user)
            place_file(self.folder / "tls-only.conf", f"hostssl all all {LOOPBACK}/32 scram-sha-256\n", user)
        hand_over(self.folder, user)
        # After a crash this may name a process id that is in use again. The caller's lock keeps a second server out.
        (self.folder / "postmaster.pid").unlink(missing_ok=True)
        options = {
            "listen_addresses": LOOPBACK,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
        }
        if self.tls:
            options |= {"ssl": "on", "ssl_cert_file": CERTIFICATE, "ssl_key_file": CERTIFICATE}
            options |= {"hba_file": f"{seen_by(user, self.folder)}/tls-only.conf"}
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
            if "certificate" in str(error):
                raise StackError(f"The certificate of the database in {self.folder} is refused: {error}") from error
            return False
        return True

    def show(self, pem: str, child: Child) -> None:
        """Gives the running server a new certificate."""
        place_file(self.folder / CERTIFICATE, pem, server_user())
        child.hang_up()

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
    tls: ServerTls | None = None

    @property
    def url(self) -> str:
        if self.tls:
            bare = f"rediss://:{self.password}@{bracketed(self.tls.name)}:{self.port}/0"
            return verifying_redis_url(bare, self.tls.ca_file)
        return f"redis://:{self.password}@{LOOPBACK}:{self.port}/0"

    def prepare(self, programs: Path, log: Path) -> Child:
        user = server_user()
        self.folder.mkdir(mode=0o700, exist_ok=True)
        # Nothing is saved, as Redis carries only nudges; nothing is evicted, as that would unbind Celery's queues.
        lines = [f"bind {' '.join(self.addresses)}", f"requirepass {self.password}"]
        if self.tls:
            place_file(self.folder / CERTIFICATE, self.tls.pem, user)
            lines += ["port 0", f"tls-port {self.port}", "tls-auth-clients no"]
            lines += [f"tls-cert-file {CERTIFICATE}", f"tls-key-file {CERTIFICATE}"]
        else:
            lines += [f"port {self.port}"]
        write_private(self.folder / "redis.conf", "\n".join([*lines, 'save ""', "maxmemory-policy noeviction", ""]))
        hand_over(self.folder, user)
        command = [str(programs / "redis-server"), f"{seen_by(user, self.folder)}/redis.conf"]
        return Child("redis", command, cwd=self.folder, env=SERVER_ENVIRONMENT, log=log, user=user)

    def answers(self) -> bool:
        try:
            with self._client() as client:
                return bool(client.ping())
        except redis.RedisError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise StackError(f"The certificate of Redis is refused: {error}") from error
            return False

    def show(self, pem: str, child: Child) -> None:
        """Gives the running server a new certificate."""
        place_file(self.folder / CERTIFICATE, pem, server_user())
        try:
            with self._client() as client:
                client.config_set("tls-cert-file", CERTIFICATE)
        except redis.RedisError:  # As when the old one has expired. It holds only hints, and is started again.
            stop_together([child])

    def _client(self) -> redis.Redis:
        return redis.Redis.from_url(self.url, socket_timeout=5, retry=Retry(NoBackoff(), 0))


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


def place_file(path: Path, text: str, user: pwd.struct_passwd | None) -> None:
    write_private(path, text, owner=(user.pw_uid, user.pw_gid) if user else None)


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
