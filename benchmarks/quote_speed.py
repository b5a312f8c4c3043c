"""Times quotes over HTTP on a real stack with 1,000 simulated GPUs and 1,000 waiting jobs, and watches the tick.

    .venv/bin/python benchmarks/quote_speed.py

Small jobs keep arriving on a spare node, so the worker keeps making new plans, and quotes keep having to read them.
How long those jobs wait for their pass is measured twice: with the worker frozen and no quotes, and then with both.
The exit status is 1 if the 95th percentile of a quote is above 300 ms.
"""

import argparse
import json
import os
import platform
import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from random import Random
from typing import Any

import requests

from benchmarks.times import p95, spread
from tests.support.stack import Stack, wait_until

NODES, WAITING, PROJECTS = 125, 1000, 10
MODELS = ("H100", "A100", "L40S")
LIMITS_H = (1, 2, 4, 8, 12, 24, 48)
TARGET_S = 0.3
Job = dict[str, Any]
SUBMIT_ALL = """
import json, sys
from django.db import transaction
from marketplace.orders import check_order
from projects.actor import Actor
from projects.models import User
from scheduler.inventory.queries import load_pool
from scheduler.jobs.services import submit_job

actor, pool, ids = Actor.of(User.objects.get(username="admin")), load_pool(), []
with transaction.atomic():
    for job in json.load(sys.stdin):
        ids.append(submit_job(actor=actor, submission=check_order(actor=actor, document=job, pool=pool)).pk)
print(ids)
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quotes", type=int, default=200)
    parser.add_argument("--pause", type=float, default=0.3, help="seconds between quotes (default: 0.3)")
    options, dice = parser.parse_args(), Random(1)
    rows = [f"n{number},8,{MODELS[number % 3]},96,1048576" for number in range(NODES)]
    fleet = "\n".join(["name,gpus,gpu_model,cpus,memory_mib", *rows, "spare,0,,200,1048576", ""])
    with Stack(fleet=fleet) as stack:
        worker, web = (stack.children()[name] for name in ("forecasts", "web"))
        worker.suspend()
        try:
            fill(stack, dice)
            alone = [probe(stack) for _ in range(30)]
        finally:
            worker.resume()
        wait_until(lambda: stack.api("GET", "jobs?state=queued&limit=1")["results"][0]["forecast"], "plans")
        with ThreadPoolExecutor(1) as thread:
            web_cpu_s = -sum(web.cpu_times()[:2])
            asking = thread.submit(ask_all, stack, [job(dice) for _ in range(options.quotes)], options.pause)
            beside = []
            while not asking.done():
                beside.append(probe(stack))
            web_cpu_s += sum(web.cpu_times()[:2])
        times, quotes = asking.result()
        waiting, running = (len(stack.all(f"jobs?state={state}&limit=1000")) for state in ("queued", "running"))
        stack.stop()  # Simulated jobs end with their stack, so none needs cancelling.

    print(f"{platform.machine()}, {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    print(f"{8 * NODES:,} GPUs, {running:,} jobs running and {waiting:,} waiting")
    print(
        f"{len(times)} quotes of {statistics.mean(len(it['options']) for it in quotes):.1f} options: {spread(times)}; "
        f"{sum(it['learned'] for it in quotes)} by history, {sum(bool(it['suggestions']) for it in quotes)} with advice"
    )
    print(f"The web process took {web_cpu_s / len(times) * 1000:.0f} ms of CPU a quote, its other work included")
    ages = [it["plans_age_s"] for it in quotes]
    print(
        f"They read {len({it['plans_at'] for it in quotes})} sets of plans, aged {min(ages):.0f} to {max(ages):.0f} s"
    )
    print(f"From submit to start, with no worker and no quotes: {spread(alone)}")
    print(f"From submit to start, beside both: {spread(beside)}")
    return int(p95(times) > TARGET_S)


def fill(stack: Stack, dice: Random) -> None:
    """A history of short runs, and then long jobs until enough of them wait."""
    for number in range(PROJECTS):
        stack.api("POST", "projects", {"slug": f"p{number}"})
    short = [job(dice) | {"time_limit": "60s", "simulate": f"{dice.randint(3, 30)}s"} for _ in range(60)]
    for job_id in submit_together(stack, short):
        stack.wait_for_job(job_id)
    # The pool takes some 250 of them.
    missing = WAITING + 250
    while missing > 0:
        last = submit_together(stack, [job(dice) for _ in range(missing)])[-1]
        wait_until(lambda last=last: stack.api("GET", f"jobs/{last}")["reason"] != "submitted", "a pass")
        missing = WAITING - len(stack.all("jobs?state=queued&limit=1000"))


def submit_together(stack: Stack, jobs: Sequence[Job]) -> list[int]:
    """In one transaction, which spares a pass for each."""
    done = stack.manage("shell", "--no-imports", "-c", SUBMIT_ALL, input=json.dumps(jobs), timeout=None)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def job(dice: Random) -> Job:
    gpus, limit = dice.choice([1, 1, 1, 2, 2, 4, 8, 8]), f"{dice.choice(LIMITS_H)}h"
    resources: Job = {"gpus": gpus, "nodes": dice.choice([1, 1, 2, 4]) if gpus == 8 else 1}
    if dice.random() < 0.3:
        resources["gpu_models"] = [dice.choice(MODELS)]
    return {"project": f"p{dice.randrange(PROJECTS)}", "resources": resources, "time_limit": limit, "simulate": limit}


def ask_all(stack: Stack, jobs: Sequence[Job], pause_s: float) -> tuple[list[float], list[Job]]:
    times, quotes = [], []
    with requests.Session() as http:
        http.trust_env = False
        http.headers["Authorization"] = f"Bearer {stack.token}"
        for each in jobs:
            began = time.monotonic()
            # A short `simulate` leaves every shorter limit to be tried, as it is for a real job.
            reply = http.post(f"{stack.url}/api/v1/quotes", json=each | {"simulate": "1m"}, timeout=60)
            times.append(time.monotonic() - began)
            reply.raise_for_status()
            quotes.append(reply.json())
            time.sleep(pause_s)
    return times, quotes


def probe(stack: Stack) -> float:
    """Only the spare node has this many CPUs."""
    job_id = stack.submit(simulate="0.1s", time_limit="1m", resources={"cpus": 100})
    time.sleep(1)
    ended = stack.wait_for_job(job_id)
    return (datetime.fromisoformat(ended["started_at"]) - datetime.fromisoformat(ended["submitted_at"])).total_seconds()


if __name__ == "__main__":
    sys.exit(main())
