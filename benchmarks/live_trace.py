"""Replays a trace through the API of a real stack, onto simulated nodes, and checks the books afterwards.

    .venv/bin/python benchmarks/live_trace.py FOLDER

FOLDER holds nodes.csv and jobs.csv. The exit status is 1 if a check fails.
"""

import argparse
import csv
import math
import os
import platform
import resource
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.stack import Stack

Row = dict[str, str]
Job = dict[str, Any]


class Hold(NamedTuple):
    share: Decimal
    start: datetime
    end: datetime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, default=1000, help="how many of the first jobs (default: 1000)")
    parser.add_argument("--speed", type=float, default=10_000, help="trace seconds to a real one (default: 10000)")
    parser.add_argument("--patience", type=float, default=1800, help="seconds to wait after the last submit")
    options = parser.parse_args()
    try:
        with (options.folder / "jobs.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = list(islice(csv.DictReader(file), options.jobs))
    except OSError as error:
        parser.error(str(error))
    if not rows:
        parser.error("the trace has no jobs")

    with Stack(fleet=options.folder / "nodes.csv") as stack:
        first_day = datetime.now(UTC).date() - timedelta(days=1)
        began = time.monotonic()
        submitted, latencies = submit_all(stack, rows, options.speed)
        deadline = time.monotonic() + options.patience
        while unfinished(stack) and time.monotonic() < deadline:
            time.sleep(1)
        elapsed = time.monotonic() - began
        jobs = stack.all("jobs?limit=1000")
        usage = stack.api("GET", f"usage?from={first_day}&to={first_day + timedelta(days=30)}")
        verified = stack.manage("verify_pool", "--idle", "--clock-slack=0")
        client_s, client_cpu_s = time_client(stack)

    members = sum(int(row["nodes"]) for row in rows)
    gangs = sum(int(row["nodes"]) > 1 for row in rows)
    print(f"{platform.machine()}, {os.cpu_count()} cores, load average {os.getloadavg()[1]:.1f}")
    print(f"{len(rows):,} jobs ({gangs:,} on several nodes, {members:,} members) at {options.speed:,.0f}x")
    print(f"All over after {elapsed:.0f} s")
    latencies.sort()
    median, p95 = statistics.median(latencies), latencies[math.ceil(len(latencies) * 0.95) - 1]
    print(f"A submit took {median * 1000:.0f} ms at the median, and {p95 * 1000:.0f} ms at the 95th percentile")
    print(f"`gpuyard jobs` took {client_s * 1000:.0f} ms at the median, with {client_cpu_s * 1000:.0f} ms of CPU")

    verdicts = check(submitted, jobs, Decimal(str(usage["gpu_seconds"])))
    verdicts.append((verified.returncode == 0, f"verify_pool: {verified.stdout}{verified.stderr}".strip()))
    for passed, words in verdicts:
        print("ok    " if passed else "FAILED", words)
    return 0 if all(passed for passed, _ in verdicts) else 1


def submit_all(stack: Stack, rows: Sequence[Row], speed: float) -> tuple[dict[int, Row], list[float]]:
    for project in {row["project"] for row in rows}:
        stack.api("POST", "projects", {"slug": f"trace-{project.lower()}"})
    submitted, latencies = {}, []
    origin = time.monotonic() - float(rows[0]["submit_s"]) / speed
    for row in rows:
        time.sleep(max(0, origin + float(row["submit_s"]) / speed - time.monotonic()))
        sent = time.monotonic()
        submitted[stack.submit(**job_file(row, speed))] = row
        latencies.append(time.monotonic() - sent)
    return submitted, latencies


def job_file(row: Row, speed: float) -> Job:
    resources: Job = {"nodes": int(row["nodes"]), "gpus": float(row["gpus"]), "cpus": float(row["cpus"])}
    resources["memory"] = f"{row['memory_mib']}MiB"
    if row["gpu_models"]:
        resources["gpu_models"] = row["gpu_models"].split("|")
    return {
        "name": f"trace-{row['id']}",
        "project": f"trace-{row['project'].lower()}",
        "command": "train",
        "resources": resources,
        "simulate": f"{max(float(row['run_s']) / speed, 0.001):.3f}s",
        # Starting and reporting take real time, which is not compressed.
        "time_limit": f"{math.ceil(float(row['limit_s']) / speed) + 60}s",
    }


def unfinished(stack: Stack) -> bool:
    return bool(stack.api("GET", "jobs?state=queued,starting,running,stopping&limit=1")["results"])


def time_client(stack: Stack, runs: int = 21) -> tuple[float, float]:
    """The medians of the time from start to exit, and of the client's own CPU time."""
    times, cpu_times = [], []
    for _ in range(runs):
        began, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
        stack.client("jobs", check=True)
        times.append(time.monotonic() - began)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return statistics.median(times), statistics.median(cpu_times)


def check(submitted: dict[int, Row], jobs: list[Job], reported: Decimal) -> list[tuple[bool, str]]:
    """What the API says, against the trace and against itself."""
    states = Counter(job["state"] for job in jobs)
    whole = sum(is_whole(job, submitted[job["id"]]) for job in jobs)
    attempts = [
        Hold(min(Decimal(submitted[job["id"]]["gpus"]), Decimal(1)), *span(attempt))
        for job in jobs
        for attempt in job["attempts"]
        for member in attempt["members"]
        for _ in member["gpus"]
    ]
    held = gpu_seconds(attempts)
    return [
        (states == {"succeeded": len(submitted)}, f"every job succeeded: {dict(states)}"),
        (whole == len(submitted), f"{whole:,} jobs ran once, on the nodes and GPUs that they asked for"),
        (abs(reported - held) < Decimal("0.001"), f"GPU-seconds: {reported:,.6f} in GET /usage, {held:,.6f} held"),
    ]


def is_whole(job: Job, row: Row) -> bool:
    if len(job["attempts"]) != 1:
        return False
    gpus_by_node = {member["node"]: len(set(member["gpus"])) for member in job["attempts"][0]["members"]}
    return list(gpus_by_node.values()) == [math.ceil(float(row["gpus"]))] * int(row["nodes"])


def span(attempt: Job) -> tuple[datetime, datetime]:
    end = datetime.fromisoformat(attempt["ended_at"]) if attempt["ended_at"] else datetime.now(UTC)
    return datetime.fromisoformat(attempt["started_at"]), end


def gpu_seconds(holds: Iterable[Hold]) -> Decimal:
    microseconds = (hold.share * ((hold.end - hold.start) // timedelta(microseconds=1)) for hold in holds)
    return sum(microseconds, Decimal(0)) / 1_000_000


if __name__ == "__main__":
    sys.exit(main())
