"""The scale benchmark's users, and what it measures. The database is read with plain SQL."""

import contextlib
import statistics
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from random import Random
from typing import Any, Self

import psutil
import psycopg
import redis
import requests

from benchmarks.scale_work import WAITING_PER_NODE, draw_work
from benchmarks.times import p95
from tests.support.stack import Stack

_LOOK_EVERY_S = 5
_SUBMITS_PER_QUOTE = 20
_WAITING = "SELECT count(*) FROM scheduler_task WHERE state = 'queued'"
_RUNNING = "SELECT count(*) FROM scheduler_attempt WHERE ended_at IS NULL"
_MARKS = """
SELECT now() - metered_until, metered_until - started_at
FROM scheduler_member JOIN scheduler_attempt ON scheduler_attempt.id = attempt_id WHERE NOT released
"""
_UNSUMMED = """
SELECT coalesce(extract(epoch FROM now() - posted_at), 0)::float FROM billing_charge
WHERE id = (SELECT min(charge_id) FROM billing_unsummedcharge)
"""
_TOTALS = {
    "starts": "SELECT max(id) FROM scheduler_attempt",
    "ledger_lines": "SELECT coalesce(max(id), 0) FROM billing_charge",
    "database_bytes": "SELECT pg_database_size(current_database())",
}
# Of the attempts that began and ended in the run: the GPU-seconds that they claimed, and those in the ledger.
_BOOKS = """
WITH members AS (
  SELECT m.id, 'job:' || job_id AS reference FROM scheduler_member m JOIN scheduler_attempt a ON a.id = attempt_id
  WHERE a.started_at >= to_timestamp(%s) AND released)
SELECT (SELECT count(*) FROM members),
  (SELECT sum(extract(epoch FROM released_at - claimed_at) * milli / 1000) FROM scheduler_claim
    WHERE member_id IN (SELECT id FROM members)),
  (SELECT sum(quantity) FROM billing_charge c JOIN members m ON c.reference = m.reference
    WHERE source = 'member:' || m.id AND meter = 'gpu' AND kind = 'usage')
"""


class Users:
    """They submit through the API as fast as jobs start, which keeps the queue at its length, and ask for quotes."""

    def __init__(self, stack: Stack, tokens: Sequence[str], nodes: int) -> None:
        self._stack, self._tokens, self._wanted = stack, tokens, nodes * WAITING_PER_NODE * 101 // 100
        self.replies: list[tuple[str, int, float]] = []  # route, status and seconds
        self._stopped, self._thread = threading.Event(), threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join(5)

    def _work(self) -> None:
        dice, submits = Random(1), 0
        with psycopg.connect(self._stack.setting("DATABASE_URL"), autocommit=True) as database:
            while not self._stopped.wait(1):
                for _ in range(min(self._wanted - _one(database, _WAITING), 10)):
                    work, submits = draw_work(dice), submits + 1
                    for route in ["quotes", "jobs"] if submits % _SUBMITS_PER_QUOTE == 0 else ["jobs"]:
                        self._post(route, work.job_file, self._tokens[work.user])

    def _post(self, route: str, job_file: dict[str, Any], token: str) -> None:
        began = time.monotonic()
        try:
            status = self._stack.request("POST", route, json=job_file, token=token).status_code
        except requests.RequestException:
            status = 599
        self.replies.append((route, status, time.monotonic() - began))


class Watch:
    def __init__(self, stack: Stack, fleet_pid: int, users: Users) -> None:
        self._stack, self._users = stack, users
        self._processes = stack.children() | {"fleet": psutil.Process(fleet_pid)}
        self._redis: Any = redis.Redis.from_url(stack.setting("REDIS_URL"))
        self._ticks: set[tuple[float, ...]] = set()
        self._series: dict[str, list[float]] = defaultdict(list)
        self._memory: dict[str, list[float]] = defaultdict(list)

    def measure(self, length_s: float) -> dict[str, Any]:
        with psycopg.connect(self._stack.setting("DATABASE_URL"), autocommit=True) as database:
            began, cpu, earlier = time.time(), self._cpu_s(), len(self._users.replies)
            totals = {name: _one(database, query) for name, query in _TOTALS.items()}
            while (left_s := began + length_s - time.time()) > 0:
                time.sleep(min(left_s, _LOOK_EVERY_S))
                self._look(database)
            ended, cpu = time.time(), {name: spent - cpu[name] for name, spent in self._cpu_s().items()}
            totals = {name: _one(database, query) - totals[name] for name, query in _TOTALS.items()}
            lost = _one(database, "SELECT count(*) FROM projects_auditrecord WHERE action = 'node.lost'")
            members, claimed, charged = database.execute(_BOOKS, [began]).fetchall()[0]
        ticks = [tick for tick in self._ticks if began <= tick[0] < ended]
        replies, syncs = self._users.replies[earlier:], read_syncs(self._stack.folder)
        heard = [[at + took for at, took in own] + [ended] for own in syncs.values()]
        now = self._stack.children()
        return {
            "seconds": ended - began,
            "load_average": psutil.getloadavg()[1],
            "tick_s": _spread([tick[1] for tick in ticks]),
            "tick_cpu_s": _spread([tick[2] for tick in ticks]),
            "sync_s": _spread([took for own in syncs.values() for at, took in own if began <= at < ended]),
            "sync_gap_s": _spread([b - a for times in heard for a, b in pairwise(times) if began <= b <= ended]),
            "submit_s": _spread([took for route, _, took in replies if route == "jobs"]),
            "quote_s": _spread([took for route, _, took in replies if route == "quotes"]),
            "statuses": dict(Counter(str(status) for _, status, _ in replies)),
            "nodes_lost": lost,
            "books": {"members": members, "claimed": str(claimed or 0), "charged": str(charged or 0)},
            "restarted": [name for name, it in now.items() if it.pid != self._processes[name].pid],
            "tracebacks": sum(it.read_text().count("Traceback") for it in self._stack.data.glob("logs/*.log")),
            "cores_used": {name: spent / (ended - began) for name, spent in cpu.items()},
            "memory_mb": self._memory,
            "series": self._series,
        } | totals

    def _look(self, database: psycopg.Connection) -> None:
        from scheduler.control import metering, tick_times  # They need Django, which is set up by now.

        self._ticks.update(tuple(map(float, note.split())) for note in self._redis.lrange(tick_times.KEY, 0, -1))
        marks = database.execute(_MARKS).fetchall()
        found = {
            "running": _one(database, _RUNNING),
            "waiting": _one(database, _WAITING),
            "unbilled_s": max(since for since, _ in marks).total_seconds(),
            "overdue_s": max(since - metering.due_after(age, len(marks)) for since, age in marks).total_seconds(),
            "unsummed_s": _one(database, _UNSUMMED),
            "forecast_age_s": _one(
                database, "SELECT extract(epoch FROM now() - made_at)::float FROM marketplace_forwardplans"
            ),
            "connections": _one(database, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"),
        }
        for name, value in found.items():
            self._series[name].append(value)
        for name, process in self._processes.items():
            with contextlib.suppress(psutil.NoSuchProcess):
                # PostgreSQL's processes share most of theirs, so each counts its part.
                family = [process, *process.children(recursive=True)]
                used = sum(it.memory_full_info().pss if name == "postgres" else it.memory_info().rss for it in family)
                self._memory[name].append(round(used / 2**20, 1))

    def _cpu_s(self) -> Counter[str]:
        spent: Counter[str] = Counter()
        for name, process in self._processes.items():
            with contextlib.suppress(psutil.NoSuchProcess):
                for each in (process, *process.children(recursive=True)):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        spent[name] += sum(each.cpu_times()[:4])  # with that of the children that have ended
        return spent


def read_syncs(folder: Path) -> dict[str, list[tuple[float, float]]]:
    """By node: when each answered sync began, and how long it took."""
    syncs = defaultdict(list)
    with contextlib.suppress(FileNotFoundError):
        for line in (folder / "syncs.txt").read_text().split("\n")[:-1]:
            node, began, took = line.split()
            syncs[node].append((float(began), float(took)))
    return syncs


def _one(database: psycopg.Connection, query: Any) -> Any:
    return (database.execute(query).fetchone() or [0])[0]


def _spread(values: Sequence[float]) -> dict[str, float]:
    if not values:
        return {"count": 0}
    return {"count": len(values), "p50": statistics.median(values), "p95": p95(values), "max": max(values)}
