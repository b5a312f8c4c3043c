"""One drill, short or long: rounds of faults under a stream of jobs, and then the verdict."""

import json
import random
import re
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field

from tests.drill import faults
from tests.drill.judging import Accounts, judge, overbilled_s
from tests.drill.pool import PATIENCE_S, PROJECTS, open_pool, until
from tests.drill.testimony import Sentinel, read_runs
from tests.drill.work import User, mixed_orders, order_of

EVERY_FAULT = (*faults.OF_THE_SERVER, *faults.OF_A_HOST)
_UNFINISHED = "jobs?state=queued,starting,running,stopping"
_ROUND_S = 6
_CHECK_EVERY_S = 20
# What is retried until it works, and so would show nowhere else.
_BUGS = re.compile(
    r"The sync of \S+ failed|Cannot reconcile member|Exception in thread .*|deadlock detected|IllegalMove"
)


@dataclass
class Outcome:
    proofs: list[tuple[str, str]] = field(default_factory=list)  # each fault's name, and how it bit
    wrongs: list[str] = field(default_factory=list)
    figures: dict[str, object] = field(default_factory=dict)
    evidence: tuple = ()  # the arguments of `judge`


def plan_rounds(dice, *, doubles):
    """Every fault alone, and then `doubles` rounds in which the server has one while a host has another."""
    rounds = [(fault,) for fault in dice.sample(EVERY_FAULT, len(EVERY_FAULT))]
    of_hosts = dice.sample(faults.OF_A_HOST, len(faults.OF_A_HOST))
    return rounds + [(of_hosts[n % len(of_hosts)], dice.choice(faults.OF_THE_SERVER)) for n in range(doubles)]


def run_drill(*, seed, jobs, doubles=0, hosts=3, only=(), say=print):
    """The seed fixes the jobs and the order of the faults. `jobs` is beside the sentinels, one for each round."""
    dice, outcome = random.Random(seed), Outcome()
    rounds = [it for it in plan_rounds(dice, doubles=doubles) if not only or it[0].__name__ in only]
    orders = mixed_orders(dice, jobs)
    with open_pool(hosts) as pool:
        user, began = User(pool), time.monotonic()
        over = threading.Event()
        checker = threading.Thread(target=_keep_checking, args=[pool, outcome, over], daemon=True)
        checker.start()
        try:
            for number, own_faults in enumerate(rounds):
                scene = _set_scene(pool, user)
                user.submit_later(orders[number :: len(rounds)], _ROUND_S)
                for name, proof in _strike(scene, own_faults):
                    outcome.proofs.append((name, proof))
                    say(f"{time.monotonic() - began:5.0f} s  {name}: {proof}")
                scene.sentinel.end()
                user.finish()
            until(
                lambda: not pool.get(_UNFINISHED)["results"],
                lambda: f"the end of {[(it['id'], it['state'], it['message']) for it in pool.all(_UNFINISHED)]}",
            )
            outcome.figures["seconds"] = round(time.monotonic() - began)
            over.set()
            _give_verdict(pool, user, outcome)
        finally:
            over.set()
            checker.join()
            user.leave()
        if outcome.wrongs:
            say(pool.logs())
    return outcome


def _keep_checking(pool, outcome, over):
    """Amid work and faults, the check may fail to reach the database, but must raise no alarm."""
    name = "checks that passed meanwhile"
    while not over.wait(_CHECK_EVERY_S):
        checked = pool.manage("verify_pool", timeout=PATIENCE_S)
        outcome.figures[name] = outcome.figures.get(name, 0) + (checked.returncode == 0)
        if checked.stdout and checked.returncode:
            outcome.wrongs.append(f"verify_pool, while the drill ran: {checked.stdout}")


def _set_scene(pool, user):
    sentinel = Sentinel(pool, user.submit(order_of("sentinel", lasts=True, gpus=1)))

    def host():
        job = sentinel.job()
        assert not job["ended_at"], f"A sentinel has ended before its fault: {job}"
        runs_now = job["state"] == "running" and any(run.attempt == len(job["attempts"]) for run in sentinel.runs())
        return runs_now and pool.hosts[job["attempts"][-1]["members"][0]["node"]]

    return faults.Scene(pool, until(host, f"job {sentinel.id} to run"), sentinel)


def _strike(scene, own_faults):
    """Each further fault comes and goes while the one before it lasts."""
    if not own_faults:
        return []
    with closing(own_faults[0](scene)) as course:
        next(course)
        inner = _strike(scene, own_faults[1:])
        try:
            next(course)
        except StopIteration as end:
            return [*((f"  meanwhile {name}", proof) for name, proof in inner), (own_faults[0].__name__, end.value)]
    raise AssertionError("A fault yields once.")


def _give_verdict(pool, user, outcome):
    for order in user.orders[::5]:
        if (again := user.repeat(order)) != order.id:
            outcome.wrongs.append(f"The key of job {order.id} has also made job {again}.")
    for host in pool.hosts.values():
        # A host that was lost removes its stale containers only once it is back, which may be after the last job.
        pool.wait_for_node(host.name)
        until(lambda host=host: not host.job_containers(), lambda host=host: f"{host.job_containers()} to go")
    if float(held := pool.get("projects/budgeted/budget")["held"]):
        outcome.wrongs.append(f"The budget still holds {held}.")

    for log in sorted((pool.data / "logs").glob("*.log")):
        outcome.wrongs += [f"{log.name}: {line}" for line in set(_BUGS.findall(log.read_text(errors="replace")))]

    runs = [run for project in PROJECTS for run in read_runs(pool.witnesses(project))]
    accounts = Accounts(pool)
    outcome.evidence = (user.orders, runs, accounts)
    outcome.wrongs += judge(*outcome.evidence)

    checked = pool.manage("verify_pool", "--json", "--idle", timeout=PATIENCE_S)
    if checked.returncode:
        outcome.wrongs.append(f"verify_pool exited with {checked.returncode}: {checked.stdout}{checked.stderr}")
    else:
        outcome.figures["verify_pool"] = json.loads(checked.stdout)["checked"]
    outcome.figures |= {
        "jobs": dict(Counter(job["state"] for job in accounts.jobs.values())),
        "attempts": dict(Counter(attempt["reason"] for attempt in accounts.attempts.values())),
        "programs run": len(runs),
        "log lines": sum(map(len, accounts.logs.values())),
        "requests sent again": user.retries,
        "most seconds billed after a program's end": round(max(overbilled_s(runs, accounts), default=0), 2),
    }
