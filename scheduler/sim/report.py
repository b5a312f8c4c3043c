"""A replay's waits and utilisation, as text that can be compared with another replay's."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import ceil
from statistics import fmean

from scheduler.core.types import WHOLE, Node
from scheduler.sim.replay import Outcome
from scheduler.sim.traces import Scheduled

MAX_PROJECTS_SHOWN = 20
_SLOWDOWN_BOUND_S = 10


def summary(
    nodes: Sequence[Node], outcome: Outcome, *, queue: bool, gpu_prices: Mapping[str, float] | None = None
) -> Iterator[str]:
    runs = outcome.scheduled
    figures = {"Jobs run": f"{len(runs):,}", "Jobs left out": f"{len(outcome.left_out):,}"}
    if not queue:
        figures["Jobs dropped"] = f"{len(outcome.dropped):,}"
    if outcome.evictions:
        figures["Evictions"] = f"{outcome.evictions:,}"
    if outcome.moves:
        figures["Waiting jobs moved"] = f"{sum(not move.placements for move in outcome.moves):,}"
        figures["Migrations"] = f"{len(outcome.before_moves):,}"
    if gpu_prices:
        prices = {node.name: gpu_prices.get(node.cluster, 0) for node in nodes}
        held = ((it, run.end_s - run.start_s) for run in (*runs, *outcome.before_moves) for it in run.placements)
        cost = sum(prices[it.node] * len(it.gpus) * it.milli_per_gpu / WHOLE * held_s / 3600 for it, held_s in held)
        figures["GPU cost"] = f"{cost:,.2f}"
    if runs and queue:
        waits = sorted(run.wait_s for run in runs)
        figures["Mean wait"] = f"{fmean(waits):,.0f} s"
        for name, part in (("Median wait", 0.5), ("95th percentile wait", 0.95), ("Longest wait", 1)):
            figures[name] = f"{_quantile(waits, part):,.0f} s"
        figures["Bounded slowdown"] = f"{fmean(map(_slowdown, runs)):,.1f}"
    if runs:
        span_s = max(run.end_s for run in runs) - min(run.job.request.submitted_s for run in runs)
        for name, used, capacity in (
            ("GPU", sum(map(_gpu_seconds, runs)), sum(len(node.gpus) for node in nodes)),
            ("CPU", sum(map(_cpu_seconds, runs)), sum(node.cpu_milli for node in nodes) / WHOLE),
        ):
            if capacity and span_s:
                figures[f"{name} utilisation"] = f"{used / capacity / span_s:.1%}"
    yield from (f"{name:<22}{value:>14}" for name, value in figures.items())
    if queue:
        yield from _by_project(runs)


def printable(text: str) -> str:
    """Names come from a file, and must not drive the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _by_project(runs: Sequence[Scheduled]) -> Iterator[str]:
    projects: dict[str, list[Scheduled]] = defaultdict(list)
    for run in runs:
        projects[run.job.request.project].append(run)
    if len(projects) < 2:
        return
    hours = {name: sum(map(_gpu_seconds, own)) / 3600 for name, own in projects.items()}
    yield ""
    yield f"{'Project':<22}{'Jobs':>8}{'GPU-hours':>12}{'Mean wait (s)':>15}{'95th pct (s)':>14}"
    for name in sorted(projects, key=lambda name: (-hours[name], name))[:MAX_PROJECTS_SHOWN]:
        waits = sorted(run.wait_s for run in projects[name])
        yield (
            f"{printable(name) or '(none)':<22}{len(waits):>8,}{hours[name]:>12,.0f}"
            f"{fmean(waits):>15,.0f}{_quantile(waits, 0.95):>14,.0f}"
        )
    if len(projects) > MAX_PROJECTS_SHOWN:
        yield f"and {len(projects) - MAX_PROJECTS_SHOWN:,} more that used less"


def _quantile(ordered: Sequence[float], part: float) -> float:
    return ordered[ceil(part * len(ordered)) - 1]


def _slowdown(run: Scheduled) -> float:
    return max(1, (run.wait_s + run.job.run_s) / max(run.job.run_s, _SLOWDOWN_BOUND_S))


def _gpu_seconds(run: Scheduled) -> float:
    return len(run.placements) * run.job.request.shape.gpu_milli / WHOLE * run.job.run_s


def _cpu_seconds(run: Scheduled) -> float:
    return sum(placement.cpu_milli for placement in run.placements) / WHOLE * run.job.run_s
