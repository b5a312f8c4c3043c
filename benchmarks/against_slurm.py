"""Measures GPUyard and Slurm in turns, each on 4 nodes with 32 GPUs, and GPUyard beside a bare `docker run`.

    sudo .venv/bin/python -m benchmarks.against_slurm SCRIPT

SCRIPT starts and stops Slurm, as docs/benchmarks.md describes. The exit status is 1 if a target is missed.
"""

import argparse
import os
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median

from benchmarks.speed import measures
from benchmarks.speed.slurm import Slurm, running_slurm
from benchmarks.speed.yard import Yard, running_yard
from tests.support.docker_host import DockerHost
from tests.support.images import busybox_image

WITH_SLURM = ("start", "hand-over", "throughput")
MEASURES = (*WITH_SLURM, "client", "docker")
TUNED, BARE = "tuned Slurm", "docker run"
JOBS = 300
HAND_OVERS_A_ROUND = 5
# Default Slurm waits on purpose, for seconds at a time, and no target rests on it.
STARTS = {"tuned": 21, "default": 5}
ROUNDS = {"tuned": 5, "default": 1}
CONDITIONS = f"""\
Conditions: {os.cpu_count()} cores for everything; 4 nodes of 8 stand-in GPUs; real agents with the process runtime.
Jobs go to GPUyard through the API on a kept-alive connection, and to Slurm with sbatch. The two take turns.
Both stay up while the other is measured. Every figure is a median.
The Docker measure has a stack of its own, with one such node and a busybox image that is already there."""

Samples = dict[str, dict[str, list[float]]]  # by measure, then by system


def main() -> int:
    options = _read_options()
    samples: Samples = defaultdict(lambda: defaultdict(list))
    cpu_s: Counter[str] = Counter()
    print(f"{CONDITIONS}\nLoad average at the start: {os.getloadavg()[0]:.1f}", flush=True)
    if set(options.only) - {"docker"}:
        with running_yard(measures.NODES) as yard:
            for tuning in options.slurms if set(options.only) & set(WITH_SLURM) else ():
                with running_slurm(options.script, tuning, options.namespace) as slurm:
                    _take_turns(yard, slurm, tuning, options.only, samples, cpu_s)
            if "client" in options.only:
                _measure_client(yard, samples["client"])
    if "docker" in options.only:
        _measure_docker(samples["docker"])

    met = [_report(measure, samples[measure]) for measure in MEASURES if measure in samples]
    if cpu_s:
        jobs = JOBS * len(samples["throughput"][Yard.name])
        parts = ", ".join(f"{name} {1000 * used / jobs:.1f}" for name, used in cpu_s.most_common())
        print(f"\nGPUyard's CPU time for a job that does nothing: {1000 * cpu_s.total() / jobs:.1f} ms ({parts})")
    return 0 if all(met) else 1


def _read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("script", type=Path, nargs="?", help="not needed for the measures client and docker")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=MEASURES, help="which measures to take")
    parser.add_argument("--slurms", nargs="+", choices=ROUNDS, default=list(ROUNDS), help="which Slurms to start")
    parser.add_argument("--namespace", default="yard-slurm", help="the network namespace that SCRIPT puts Slurm in")
    options = parser.parse_args()
    if set(options.only) & set(WITH_SLURM) and not (options.script and options.script.is_file()):
        parser.error("these measures need the script that starts Slurm")
    return options


def _take_turns(
    yard: Yard, slurm: Slurm, tuning: str, wanted: list[str], samples: Samples, cpu_s: Counter[str]
) -> None:
    systems: tuple[measures.System, ...] = (yard, slurm)
    yard.reconnect()
    for system in systems:
        measures.jobs_a_second(system, 32)  # Neither is timed on its first jobs.
    for _ in range(STARTS[tuning] if "start" in wanted else 0):
        for system in systems:
            samples["start"][system.name].append(measures.start_s(system))
    for _ in range(ROUNDS[tuning] if "hand-over" in wanted else 0):
        for system in systems:
            samples["hand-over"][system.name] += measures.hand_overs_s(system, HAND_OVERS_A_ROUND)
    for _ in range(ROUNDS[tuning] if "throughput" in wanted else 0):
        yard.reconnect()
        cpu_s.subtract(yard.cpu_s())
        samples["throughput"][yard.name].append(measures.jobs_a_second(yard, JOBS))
        time.sleep(7)  # What GPUyard does about those jobs afterwards is its cost, and must not slow Slurm.
        cpu_s.update(yard.cpu_s())
        samples["throughput"][slurm.name].append(measures.jobs_a_second(slurm, JOBS))
        time.sleep(2)


def _measure_client(yard: Yard, samples: dict[str, list[float]]) -> None:
    yard.reconnect()
    measures.jobs_a_second(yard, 100)  # so that the list is full
    samples[yard.name] += [measures.listing_s(yard) for _ in range(21)]


def _measure_docker(samples: dict[str, list[float]]) -> None:
    with DockerHost() as engine:
        image = busybox_image(engine)
        with running_yard(1, "docker", {"DOCKER_HOST": engine.url, "GPUYARD_DEFAULT_IMAGE": image}) as yard:
            turns = [
                (measures.start_in_docker_s(yard), measures.bare_docker_run_s(engine.url, image)) for _ in range(12)
            ]
    samples[yard.name], samples[BARE] = map(list, zip(*turns[1:], strict=True))  # The first makes networks and caches.


def _report(measure: str, samples: dict[str, list[float]]) -> bool:
    """Prints the figures, and says whether the target is met."""
    medians = {name: median(values) for name, values in samples.items()}
    ours, tuned = medians[Yard.name], medians.get(TUNED, 0)
    title, target, limit = {
        "start": ("Submit to first instruction", "at most half of tuned Slurm", tuned / 2),
        "hand-over": ("GPU hand-over", "at most tuned Slurm", tuned),
        "throughput": (f"{JOBS} jobs that do nothing", "at least tuned Slurm", tuned),
        "client": ("gpuyard jobs", "at most 300 ms", 0.3),
        "docker": ("Submit to first instruction with Docker", f"at most {BARE} + 150 ms", medians.get(BARE, 0) + 0.15),
    }[measure]
    scale, unit = (1, "jobs/s") if measure == "throughput" else (1000, "ms")
    met = ours >= limit if measure == "throughput" else ours <= limit
    print(f"\n{title}" + (f": {'met' if met else 'MISSED'} ({target})" if limit else ""))
    for name, values in samples.items():
        spread = f"{scale * min(values):.1f} to {scale * max(values):.1f}, of {len(values)}"
        print(f"  {name:<14}{scale * medians[name]:8.1f} {unit}  ({spread})")
    return met or not limit


if __name__ == "__main__":
    sys.exit(main())
