"""Installs conda-forge's PostgreSQL, Redis and Traefik, once per user."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from portal.local.errors import StackError
from portal.local.files import CODE_FOLDER

POSTGRES_MAJOR = "17"
PACKAGES = [f"postgresql {POSTGRES_MAJOR}.*", "redis-server >=7,<9"]
PROXY_PACKAGES = ["traefik >=3.7,<4"]
PROXY_PATIENCE_S = 300


class _Wanted(NamedTuple):
    name: str
    packages: list[str]
    advice: str
    patience_s: float | None = None


def cache_folder() -> Path:
    if chosen := os.environ.get("GPUYARD_CACHE_DIR"):
        return Path(chosen).resolve()
    if os.geteuid() == 0:
        # The servers then run as another user, who cannot enter root's home.
        return Path("/var/cache/gpuyard")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "gpuyard"


def ensure_programs(say: Callable[[str], None] = print) -> Path:
    """Returns the folder that holds `postgres`, `initdb` and `redis-server`."""
    advice = "Check the network, or set DATABASE_URL and REDIS_URL to servers of your own."
    wanted = _Wanted(f"PostgreSQL {POSTGRES_MAJOR} and Redis", PACKAGES, advice)
    return _ensure(cache_folder() / f"postgresql-{POSTGRES_MAJOR}-and-redis", wanted, say)


def ensure_proxy(say: Callable[[str], None] = print) -> Path:
    """Returns the program `traefik`."""
    if own := os.environ.get("GPUYARD_TRAEFIK"):
        if not (found := shutil.which(own)):
            raise StackError(f"GPUYARD_TRAEFIK names {own}, which is not a program.")
        return Path(found).resolve()
    advice = "Check the network, or set GPUYARD_TRAEFIK to a Traefik 3.7 or newer of your own."
    return (
        _ensure(cache_folder() / "traefik-3", _Wanted("Traefik", PROXY_PACKAGES, advice, PROXY_PATIENCE_S), say)
        / "traefik"
    )


def _ensure(prefix: Path, wanted: _Wanted, say: Callable[[str], None]) -> Path:
    complete = prefix / ".complete"
    if complete.exists():
        return prefix / "bin"
    umask = os.umask(0o022)
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                say(f"Installing {wanted.name} into {prefix.parent} (only this once)")
                _install_in_child(prefix, wanted, lock=lock.fileno())
                complete.touch()
    except OSError as error:
        raise StackError(
            f"Cannot install into {prefix.parent}: {error.strerror}. Set GPUYARD_CACHE_DIR to another folder."
        ) from error
    finally:
        os.umask(umask)
    return prefix / "bin"


def _install_in_child(prefix: Path, wanted: _Wanted, *, lock: int) -> None:
    # A child can be interrupted, and takes rattler's threads with it. It shares the lock, in case it outlives us.
    command = [sys.executable, "-m", __name__, str(prefix), *wanted.packages]
    try:
        done = subprocess.run(
            command, cwd=CODE_FOLDER, capture_output=True, text=True, pass_fds=[lock], timeout=wanted.patience_s
        )
        cause = "\n".join(done.stderr.strip().splitlines()[-5:]) if done.returncode else None
    except subprocess.TimeoutExpired as error:
        cause = f"It took more than {error.timeout:g} s."
    if cause is not None:
        raise StackError(f"Could not install {wanted.name} from conda-forge:\n{cause}\n{wanted.advice}")


async def _install(prefix: Path, packages: list[str]) -> None:
    import rattler

    downloads = prefix.with_name("downloads")
    for leftover in (prefix, downloads):
        shutil.rmtree(leftover, ignore_errors=True)
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    shutil.rmtree(downloads, ignore_errors=True)


if __name__ == "__main__":
    try:
        asyncio.run(_install(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as failure:  # rattler's errors share no base class.
        sys.exit(str(failure))
    os._exit(0)  # Its threads may still be calling into Python, which is unsafe while the interpreter shuts down.
