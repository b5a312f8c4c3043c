"""Where a pool's data lies: in a folder of `./run`, or wherever the environment says.

The commands change the settings of their own process, since a backup brings its keys, and a stopped folder's database
gets its address only when it is started.
"""

import fcntl
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import psutil
from django.conf import settings
from django.db import connection

from portal.backup.contents import AUDIT_KEYS, ENCRYPTION_KEYS, SECRET_KEY
from portal.backup.errors import BackupError
from portal.local.data_folder import DataFolder, Saved
from portal.local.ports import LOOPBACK, free_port
from portal.local.programs import ensure_programs
from portal.local.rekeying import require_keys_kept_apart
from portal.local.servers import Postgres
from portal.local.supervisor import Supervisor

SAVED = "keys.json"
_KEPT = (SAVED, "retired-keys", "admin-password", "client.toml", "agent/credentials.json", "tls/**/*")


def given() -> dict[str, str]:
    """Not os.environ, to which the settings have added a stack.env."""
    return {name: value for name, value in psutil.Process().environ().items() if value}


def move_to(data: Path | None) -> None:
    """Starts this command again if its settings were read from another data folder."""
    if data and (chosen := data.expanduser().resolve()) != settings.DATA_DIR:
        environment = psutil.Process().environ() | {"GPUYARD_DATA_DIR": str(chosen)}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def keys_in_use() -> dict[str, str]:
    keys = {
        SECRET_KEY: settings.SECRET_KEY,
        ENCRYPTION_KEYS: ",".join(settings.GPUYARD_ENCRYPTION_KEYS),
        AUDIT_KEYS: ",".join(settings.GPUYARD_AUDIT_KEYS),
    }
    return {name: value for name, value in keys.items() if value}


def keys_of(saved: Saved) -> dict[str, str]:
    return {
        SECRET_KEY: saved.secret_key,
        ENCRYPTION_KEYS: ",".join([saved.encryption_key, *saved.older_encryption_keys]),
    }


def use_keys(keys: Mapping[str, str]) -> None:
    settings.SECRET_KEY = keys[SECRET_KEY]
    settings.GPUYARD_ENCRYPTION_KEYS = keys[ENCRYPTION_KEYS].split(",")


def folder_files(folder: Path) -> dict[str, bytes]:
    """What no start makes anew. `./run` names this host's node after its agent's credentials."""
    found = (path for pattern in _KEPT for path in sorted(folder.glob(pattern)))
    return {str(path.relative_to(folder)): path.read_bytes() for path in found if path.is_file()}


@contextmanager
def existing_pool() -> Iterator[None]:
    """Within it, this process has the pool's database and keys."""
    folder, environment = DataFolder(settings.DATA_DIR), given()
    if not (folder / SAVED).exists():
        if missing := [name for name in (SECRET_KEY, ENCRYPTION_KEYS) if name not in environment]:
            raise BackupError(
                f"{folder.path} is no data folder of ./run, and {missing[0]} is not set. "
                "Give the folder with --data, or run this with the server's environment."
            )
        yield
        return
    saved = folder.load()
    require_keys_kept_apart(saved, environment)
    # What the last start was given is in stack.env, and so in os.environ.
    use_keys({name: os.environ.get(name) or value for name, value in keys_of(saved).items()})
    url = os.environ.get("DATABASE_URL", "")
    if (url and saved.postgres_password not in url) or _is_in_use(folder):
        yield
    elif (folder / "postgres").is_dir():
        with folder.lock(), own_database(folder, saved):
            yield
    else:
        raise BackupError(f"{folder.path} holds no database. Set DATABASE_URL as for the server.")


@contextmanager
def own_database(folder: DataFolder, saved: Saved) -> Iterator[None]:
    """Starts the folder's PostgreSQL alone, and makes it first if there is none. The caller locks the folder."""
    supervisor = Supervisor(folder / "processes.json", print)
    supervisor.stop_orphans()
    server = Postgres(folder / "postgres", free_port(), saved.postgres_password)
    child = server.prepare(ensure_programs(), folder.log("postgres"))
    address = {"HOST": LOOPBACK, "PORT": server.port, "NAME": "gpuyard", "USER": "gpuyard", "PASSWORD": server.password}
    options = {name: value for name, value in connection.settings_dict["OPTIONS"].items() if "ssl" not in name}
    connection.settings_dict.update(address, OPTIONS=options)
    try:
        supervisor.start(child)
        child.wait_until(server.answers)
        yield
    finally:
        connection.close()
        supervisor.stop()


def _is_in_use(folder: DataFolder) -> bool:
    try:
        with (folder / "lock").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
