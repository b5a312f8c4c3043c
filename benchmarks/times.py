"""How the benchmarks sum up a list of times."""

import math
import statistics
from collections.abc import Sequence


def p95(seconds: Sequence[float]) -> float:
    return sorted(seconds)[math.ceil(len(seconds) * 0.95) - 1]


def spread(seconds: Sequence[float]) -> str:
    figures = {"median": statistics.median(seconds), "95th percentile": p95(seconds), "longest": max(seconds)}
    return ", ".join(f"{name} {value * 1000:,.0f} ms" for name, value in figures.items())
