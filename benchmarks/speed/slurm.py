"""Slurm as the benchmark sees it. A script of the caller's starts and stops it."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

_CLONE_NEWNET = 0x4000_0000


class Slurm:
    def __init__(self, name: str, folder: Path, inside: ThreadPoolExecutor) -> None:
        self.name = name
        self._environment = {"PATH": os.defpath, "SLURM_CONF": str(folder / "slurm.conf")}
        self._folder, self._inside = folder, inside

    def submit(self, command: str, gpus: int) -> int:
        return int(self._run("sbatch", "--parsable", f"--gres=gpu:{gpus}", "--output=/dev/null", "--wrap", command))

    def cancel(self, job: int) -> None:
        self._run("scancel", str(job))

    def is_empty(self) -> bool:
        return not self._run("squeue", "--noheader", "--format=%i")

    def succeeded(self) -> set[int]:
        return set(map(int, self._run("squeue", "--noheader", "--format=%i", "--states=COMPLETED").split()))

    def _run(self, program: str, *arguments: str) -> str:
        command = [shutil.which(program) or program, *arguments]
        options = {"env": self._environment, "cwd": self._folder, "text": True}
        return str(self._inside.submit(subprocess.check_output, command, **options).result())


@contextmanager
def running_slurm(script: Path, tuning: str, namespace: str) -> Iterator[Slurm]:
    # Its commands start from a thread that is already in its namespace, so that it does not pay for an `nsenter`.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        ThreadPoolExecutor(1, initializer=_enter, initargs=[namespace]) as inside,
    ):
        try:
            subprocess.run(["bash", script, "up", folder, tuning], check=True)
            yield Slurm(f"{tuning} Slurm", Path(folder), inside)
        finally:
            subprocess.run(["bash", script, "down", folder], check=False)


def _enter(namespace: str) -> None:
    with open(f"/run/netns/{namespace}") as handle:
        if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), f"Cannot enter the network namespace {namespace}")
