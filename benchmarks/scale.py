"""Runs a large, busy site on a real stack, and checks that the control plane keeps up. See docs/benchmarks.md.

    .venv/bin/python -m benchmarks.scale --save full.json
    .venv/bin/python -m benchmarks.scale --nodes 125 --save tenth.json
    .venv/bin/python -m benchmarks.scale --compare tenth.json full.json

The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import django

from benchmarks.scale_report import compare, report
from benchmarks.scale_watch import Users, Watch, read_syncs
from tests.support.stack import ROOT, Stack, wait_until


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=1250, help="each has 8 GPUs, 4 running and 16 waiting jobs")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--settle", type=float, default=15, help="seconds from the fleet's joining to the start")
    parser.add_argument("--past-jobs", type=int, help="the site's history (default: 40 for each node)")
    parser.add_argument("--save", type=Path, metavar="FILE", help="keep the figures, as JSON")
    parser.add_argument("--compare", type=Path, nargs=2, metavar=("SMALL", "LARGE"), help="two saved runs")
    options = parser.parse_args()
    if options.compare:
        try:
            runs = [json.loads(path.read_text()) for path in options.compare]
        except (OSError, ValueError) as error:
            parser.error(f"--compare: {error}")
        return 0 if compare(*sorted(runs, key=lambda run: run["nodes"])) else 1
    if options.nodes < 50 or options.minutes < 0.25:
        parser.error("give at least 50 nodes and a quarter of a minute")
    past_jobs = 40 * options.nodes if options.past_jobs is None else options.past_jobs
    figures = run(options.nodes, past_jobs, options.settle, options.minutes * 60)
    if options.save:
        options.save.write_text(json.dumps(figures, indent=2))
    return 0 if report(figures) else 1


def run(nodes: int, past_jobs: int, settle_s: float, length_s: float) -> dict[str, Any]:
    began, stack = time.monotonic(), Stack()

    def say(words: str) -> None:
        print(f"{time.monotonic() - began:4.0f} s  {words}", flush=True)

    try:
        stack.start()
        say("The stack is up.")
        site = _fill(stack, nodes, past_jobs)
        say("The site is loaded.")
        command = [sys.executable, "-m", "benchmarks.scale_fleet", stack.folder]
        with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as fleet:
            try:
                wait_until(lambda: time.sleep(1) or len(read_syncs(stack.folder)) == nodes, "every node to sync")
                say("Every node has synced.")
                with Users(stack, site["tokens"], nodes) as users:
                    time.sleep(settle_s)
                    say(f"Measuring for {length_s:.0f} s.")
                    figures = Watch(stack, fleet.pid, users).measure(length_s)
            finally:
                fleet.kill()
        return {"nodes": nodes, "past_jobs": past_jobs, "cores": os.cpu_count()} | figures
    except Exception:
        print(stack.logs())
        raise
    finally:
        if stack.running:
            stack.kill_everything()  # Closing would first cancel every job.
        stack.close()


def _fill(stack: Stack, nodes: int, past_jobs: int) -> dict[str, Any]:
    os.environ |= {"GPUYARD_DATA_DIR": str(stack.data), "DJANGO_SETTINGS_MODULE": "portal.config.settings"}
    os.environ |= {name: stack.setting(name) for name in ("DATABASE_URL", "REDIS_URL")}
    django.setup()
    from benchmarks.scale_site import fill  # Models can be imported only now.

    site = fill(stack.setting("DATABASE_URL"), stack.url, nodes, past_jobs)
    (stack.folder / "site.json").write_text(json.dumps(site))
    return site


if __name__ == "__main__":
    sys.exit(main())
