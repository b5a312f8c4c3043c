"""Prints the scale benchmark's figures, and judges them."""

import math
import statistics
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from benchmarks.scale_work import GPUS_PER_NODE, RUNNING_PER_NODE, WAITING_PER_NODE

Figures = dict[str, Any]

_NOT_SERVERS = ("fleet", "agent")
_MOST_MB, _MOST_GROWTH = 1000, 0.1
_MOST_BEHIND_S = 60
_TIMES = {
    "tick_s": "A whole tick",
    "tick_cpu_s": "  the scheduler's CPU in it",
    "sync_s": "A sync, at the node",
    "sync_gap_s": "Between a node's syncs",
    "submit_s": "A submit",
    "quote_s": "A quote",
}


def report(run: Figures) -> bool:
    nodes, seconds, series = run["nodes"], run["seconds"], run["series"]
    print(f"\n{nodes:,} nodes, {nodes * GPUS_PER_NODE:,} GPUs and {run['past_jobs']:,} past jobs, for {seconds:.0f} s")
    print(f"{run['cores']} cores, load average {run['load_average']:.1f}\n")
    print(f"{'In ms':<30}{'count':>8}{'p50':>8}{'p95':>8}{'max':>8}")
    for key, name in _TIMES.items():
        times = "".join(f"{run[key].get(it, math.nan) * 1000:8,.0f}" for it in ("p50", "p95", "max"))
        print(f"{name:<30}{run[key]['count']:8,}{times}")
    print(f"\n{'Process':<12}{'cores':>7}{'peak MB':>9}   peak in each fifth of the run")
    for name, sizes in run["memory_mb"].items():
        fifths = " ".join(f"{size:5.0f}" for size in _parts(sizes, 5, max))
        print(f"{name:<12}{run['cores_used'][name]:7.3f}{max(sizes):9.0f}   {fifths}")
    print(f"\nEach second: {run['sync_s']['count'] / seconds:.0f} syncs, {run['starts'] / seconds:.2f} starts")
    lines, megabytes = (run[key] * 3600 / seconds for key in ("ledger_lines", "database_bytes"))
    print(f"Each hour: {lines:,.0f} ledger lines, and {megabytes / 2**20:,.0f} MB more database")
    print(
        f"At most {max(series['connections'])} connections; forecasts at most {max(series['forecast_age_s']):.0f} s old"
    )
    print(f"Replies to users: {run['statuses']}\n")
    return _judged(_verdicts(run))


def compare(small: Figures, large: Figures) -> bool:
    work = large["nodes"] / small["nodes"]
    costs = {
        "A whole tick, median (s)": lambda run: run["tick_s"]["p50"],
        "The scheduler's CPU in a tick, median (s)": lambda run: run["tick_cpu_s"]["p50"],
        "The control plane's CPU (cores)": lambda run: _of_servers(run["cores_used"]),
        "Its memory (MB)": lambda run: _of_servers({name: max(it) for name, it in run["memory_mb"].items()}),
        "Ledger lines a second": lambda run: run["ledger_lines"] / run["seconds"],
    }
    print(f"From {small['nodes']:,} to {large['nodes']:,} nodes is {work:.1f} times the work.")
    for name, cores in small["cores_used"].items():
        print(f"       {name}: {cores:.3f} to {large['cores_used'].get(name, 0):.3f} cores")
    pairs = {name: (cost(small), cost(large)) for name, cost in costs.items()}
    return _judged(
        [(b <= a * work, f"{name}: {a:,.3f} to {b:,.3f}, {b / a:.1f} times") for name, (a, b) in pairs.items()]
    )


def _verdicts(run: Figures) -> list[tuple[bool, str]]:
    series, books = run["series"], run["books"]
    tick_s, gap_s = run["tick_s"].get("p95", math.inf), run["sync_gap_s"].get("max", math.inf)
    memory = {name: sizes for name, sizes in run["memory_mb"].items() if name not in _NOT_SERVERS}
    largest = max(memory, key=lambda name: max(memory[name]))
    # Caches fill at first, so the last third is held against the middle one.
    growth = {name: (usual := _parts(sizes, 3, statistics.median))[2] / usual[1] - 1 for name, sizes in memory.items()}
    grower = max(growth, key=growth.__getitem__)
    overdue_s, unsummed_s = max(series["overdue_s"]), max(series["unsummed_s"])
    claimed, charged = Decimal(books["claimed"]), Decimal(books["charged"])
    failed = sum(count for status, count in run["statuses"].items() if int(status) >= 500)
    return [
        _enough("running", series["running"], run["nodes"] * RUNNING_PER_NODE),
        _enough("waiting", series["waiting"], run["nodes"] * WAITING_PER_NODE),
        (run["starts"] > 0, f"{run['starts']:,} jobs started, and {run['submit_s']['count']:,} were submitted"),
        (gap_s <= 10, f"every node synced at least every {gap_s:.1f} s (target: 10)"),
        (tick_s <= 1, f"a whole tick took {tick_s:.3f} s at p95 (target: 1)"),
        (run["nodes_lost"] == 0, f"{run['nodes_lost']} nodes were declared lost"),
        (
            max(overdue_s, unsummed_s) <= _MOST_BEHIND_S,
            f"a charge was posted at most {overdue_s:.0f} s after it fell due, and was in the daily sums "
            f"{unsummed_s:.0f} s later (target: {_MOST_BEHIND_S} each); the oldest unbilled time was "
            f"{max(series['unbilled_s']):.0f} s old",
        ),
        (
            claimed == charged,
            f"{books['members']:,} members began and ended: {claimed:,.3f} GPU-seconds claimed, {charged:,.3f} charged",
        ),
        (max(memory[largest]) < _MOST_MB, f"the largest, {largest}, had {max(memory[largest]):.0f} MB (target: 1,000)"),
        (
            growth[grower] <= _MOST_GROWTH,
            f"{grower} grew most in the last third, by {growth[grower]:.1%} (target: 10%)",
        ),
        (
            not (failed or run["tracebacks"] or run["restarted"]),
            f"{failed} requests failed, {run['tracebacks']} errors were logged, "
            f"and {len(run['restarted'])} processes were restarted",
        ),
    ]


def _enough(what: str, counts: Sequence[int], wanted: int) -> tuple[bool, str]:
    mean = statistics.mean(counts)
    return mean >= wanted, f"{mean:,.0f} jobs were {what}, from {min(counts):,} to {max(counts):,} (wanted: {wanted:,})"


def _parts(sizes: Sequence[float], parts: int, figure: Callable[[Sequence[float]], float]) -> list[float]:
    edges = [len(sizes) * part // parts for part in range(parts + 1)]
    return [figure(sizes[edges[part] : max(edges[part + 1], edges[part] + 1)]) for part in range(parts)]


def _of_servers(values: dict[str, float]) -> float:
    return sum(value for name, value in values.items() if name not in _NOT_SERVERS)


def _judged(verdicts: Sequence[tuple[bool, str]]) -> bool:
    for passed, words in verdicts:
        print("ok    " if passed else "MISSED", words)
    return all(passed for passed, _ in verdicts)
