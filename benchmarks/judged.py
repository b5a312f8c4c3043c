"""Runs `manage.py simulate` and the traces' own judge, for the benchmarks beside this file."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

MANAGE = Path(__file__).resolve().parent.parent / "manage.py"


class Result(NamedTuple):
    figures: dict[str, float]  # the judge's
    cpu_s: float  # of the whole command
    peak_mib: float


def judge(traces: Path, *arguments: str | Path) -> str:
    return subprocess.check_output([sys.executable, traces / "judge.py", *arguments], text=True)


def simulate(traces: Path, mode: str, nodes: Path, jobs: Path, *options: str, forecasts: bool = False) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "schedule.csv")
        scored = ("--forecasts", str(Path(folder, "forecasts.csv"))) if forecasts else ()
        files = "--nodes", str(nodes), "--jobs", str(jobs), "--out", str(out), *scored
        child = subprocess.Popen([sys.executable, MANAGE, "simulate", *files, *options], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"The replay of {jobs} failed.")
        figures = json.loads(judge(traces, mode, nodes, jobs, out, *scored))
    return Result(figures, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


class Targets:
    def __init__(self) -> None:
        self.missed = False

    def check(self, met: bool, text: str) -> None:
        print("met   " if met else "MISSED", text, flush=True)
        self.missed |= not met
