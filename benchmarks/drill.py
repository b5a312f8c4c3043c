"""The long fault drill: real jobs on test hosts while the pool's parts fail, alone and two at a time.

    .venv/bin/python benchmarks/drill.py --seed 7

It needs root and Docker. The exit status is 1 if anything was lost. docs/faults.md has the method.
"""

import argparse
import os
import platform
import sys
from functools import partial

from tests.drill.running import EVERY_FAULT, run_drill


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1, help="fixes the jobs and the order of the faults (default: 1)")
    parser.add_argument("--jobs", type=int, default=270, help="beside one for each round (default: 270)")
    parser.add_argument("--doubles", type=int, default=15, help="rounds with two faults at once (default: 15)")
    parser.add_argument("--hosts", type=int, default=3, choices=range(2, 10), metavar="2..9", help="(default: 3)")
    names = [fault.__name__ for fault in EVERY_FAULT]
    parser.add_argument("--only", nargs="+", default=(), choices=names, metavar="FAULT", help=", ".join(names))
    options = parser.parse_args()
    if min(options.jobs, options.doubles) < 0:
        parser.error("--jobs and --doubles cannot be negative")

    outcome = run_drill(**vars(options), say=partial(print, flush=True))
    print(f"{platform.machine()}, {os.cpu_count()} cores, load average {os.getloadavg()[1]:.1f}, seed {options.seed}")
    print(f"faults: {len(outcome.proofs)}")
    for name, figure in outcome.figures.items():
        print(f"{name}: {figure}")
    for wrong in outcome.wrongs:
        print("FAILED", wrong)
    if not outcome.wrongs:
        print("ok: nothing was lost, repeated, held twice or left over")
    return 1 if outcome.wrongs else 0


if __name__ == "__main__":
    sys.exit(main())
