"""Replays the queue traces under the default policy, and has the judge score the forecasts of starts.

    .venv/bin/python benchmarks/forecasts.py TRACES [NAME ...]

TRACES holds judge.py, and a folder with nodes.csv and jobs.csv for each trace. The exit status is 1 if a target is
missed.
"""

import argparse
import sys
from pathlib import Path

from judged import Targets, simulate

# The judge scores only jobs that waited, so these give a little over 500 scores where the trace has enough.
EVERY = {"thetagpu": 8, "kth": 20, "philly": 80, "helios": 3}
ERROR_TARGETS = ("thetagpu", "kth")  # those with real time limits
COVERAGE_TARGETS = ("thetagpu", "kth", "philly")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", type=Path)
    parser.add_argument("names", nargs="*", default=list(EVERY))
    parser.add_argument("--every", type=int, help="forecast every Nth job, in place of each trace's own number")
    parser.add_argument("--as-quotes", action="store_true", help="score quotes, which takes far longer")
    options = parser.parse_args()
    targets = Targets()
    for name in options.names:
        folder, every = options.traces / name, options.every or EVERY.get(name, 20)
        arguments = "--forecast-every", str(every), *["--as-quotes"] * options.as_quotes
        figures, cpu_s, _ = simulate(
            options.traces, "queue", folder / "nodes.csv", folder / "jobs.csv", *arguments, forecasts=True
        )
        error_s, by_limits_s = figures["forecast_error_s"], figures["by_limits_error_s"]
        ratio, coverage = error_s / max(by_limits_s, 1), figures["coverage_pct"]
        print(
            f"{name}: {figures['forecasts']:.0f} scored; error {error_s:,.0f} s, {ratio:.3f} of {by_limits_s:,.0f} s; "
            f"{coverage}% in a range of {figures['mean_width_s']:,.0f} s; {cpu_s:.0f} s of CPU",
            flush=True,
        )
        if name in ERROR_TARGETS:
            targets.check(ratio <= 0.6, f"{name}: at most 0.6 of the error by limits")
        if name in COVERAGE_TARGETS:
            targets.check(75 <= coverage <= 85, f"{name}: 75 to 85% of starts inside the range")
            targets.check(figures["forecasts"] >= 500, f"{name}: at least 500 forecasts scored")
    return int(targets.missed)


if __name__ == "__main__":
    sys.exit(main())
