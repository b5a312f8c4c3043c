"""The measures. Each gives the same jobs to whichever system it is handed, and reads the jobs' own clocks."""

import random
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from benchmarks.speed.yard import GPUS_A_NODE, Yard
from tests.support.stack import wait_until

NODES = 4
_NOW = "date +%s.%N"
_NOW_IN_BUSYBOX = "adjtimex"  # Its `date` knows only whole seconds.
_dice = random.Random(0)


class System(Protocol):
    name: str

    def submit(self, command: str, gpus: int) -> int: ...

    def cancel(self, job: int) -> None: ...

    def is_empty(self) -> bool: ...

    def succeeded(self) -> set[int]: ...


def start_s(system: System) -> float:
    """From just before the submit to the job's first instruction, in an idle pool."""
    with _stamps() as (file, wait_for):
        _rest()
        began = time.time()
        system.submit(f"{_NOW} >>{file}", gpus=1)
        [started] = wait_for(1)
    wait_until(system.is_empty, "the job to end")
    return started - began


def hand_overs_s(system: System, count: int) -> list[float]:
    """From one job's last instruction to the first of the next, which has waited for its GPUs."""
    with _stamps() as (file, wait_for):
        fillers = [system.submit(f"{_NOW} >>{file}; exec sleep 600", GPUS_A_NODE) for _ in range(NODES - 1)]
        wait_for(len(fillers))
    try:
        with _stamps() as (file, wait_for):
            for _ in range(count + 1):
                system.submit(f"{_NOW} >>{file}; sleep {_dice.uniform(0.4, 0.9):.3f}; {_NOW} >>{file}", GPUS_A_NODE)
            stamps = wait_for(2 * (count + 1))
    finally:
        for job in fillers:
            system.cancel(job)
    wait_until(system.is_empty, "the jobs to end")
    return [start - end for end, start in zip(stamps[1::2], stamps[2::2], strict=False)]


def jobs_a_second(system: System, count: int) -> float:
    """From the first submit until the system says that no job is left."""
    began = time.monotonic()
    jobs = {system.submit("true", gpus=1) for _ in range(count)}
    wait_until(system.is_empty, "the jobs to end")
    took_s = time.monotonic() - began
    if failed := jobs - system.succeeded():
        raise RuntimeError(f"{len(failed)} jobs of {system.name} did not succeed, such as {min(failed)}.")
    return count / took_s


def start_in_docker_s(yard: Yard) -> float:
    _rest()
    began = time.time()
    job = yard.submit(_NOW_IN_BUSYBOX, gpus=1)
    time.sleep(1)  # Asking how it is doing would slow its start.
    yard.stack.wait_for_job(job, "succeeded")
    return _busybox_time("\n".join(yard.stack.job_log(job))) - began


def bare_docker_run_s(engine_url: str, image: str) -> float:
    _rest()
    began = time.time()
    command = ["docker", "--host", engine_url, "run", "--rm", image, "/bin/sh", "-c", _NOW_IN_BUSYBOX]
    return _busybox_time(subprocess.check_output(command, text=True)) - began


def listing_s(yard: Yard) -> float:
    began = time.monotonic()
    yard.stack.client("jobs").check_returncode()
    return time.monotonic() - began


def _rest() -> None:
    """For a random time, so that no submit keeps step with a system's timers."""
    time.sleep(_dice.uniform(0.2, 0.7))


@contextmanager
def _stamps() -> Iterator[tuple[Path, Callable[[int], list[float]]]]:
    """A file for jobs to add times to, and a way to wait until it has so many."""
    with tempfile.NamedTemporaryFile() as made:
        file = Path(made.name)

        def wait_for(count: int) -> list[float]:
            wait_until(lambda: file.read_text().count("\n") >= count, f"{count} times in {file}")
            return [float(line) for line in file.read_text().split()]

        yield file, wait_for


def _busybox_time(output: str) -> float:
    fields = dict(re.findall(r"(status|tv_sec|tv_usec): +(\d+)", output))
    in_nanoseconds = int(fields["status"]) & 0x2000
    return int(fields["tv_sec"]) + int(fields["tv_usec"]) / (1e9 if in_nanoseconds else 1e6)
