"""The drill's jobs, and the user who keeps ordering them through every fault."""

import queue
import random
import threading
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from tests.drill.pool import PROJECTS, until

PROGRAM = Path(__file__).with_name("program.sh").read_text()
SUCCEEDS = {("succeeded", "completed")}


@dataclass
class Order:
    kind: str
    document: dict
    ends: set  # each (state, reason) that is right
    cancel_after_s: float | None = None
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    id: int | None = None


def order_of(kind, *, steps=1, lasts=False, failures=0, gpus=0, nodes=1, ends=SUCCEEDS, cancel_after_s=None, **keys):
    """One that `lasts` goes on until it is stopped or told to end."""
    document = {
        "name": kind,
        "project": "default",
        "command": PROGRAM,
        "env": {"STEPS": str(steps), "LASTS": "yes" * lasts, "FAILURES": str(failures)},
        "volumes": {"witness": "/witness"},
        "resources": {"gpus": gpus, "nodes": nodes, "cpus": 0.25, "memory": "64MB"},
        "time_limit": "1h",
    }
    return Order(kind, document | keys, ends, cancel_after_s)


def mixed_orders(dice: random.Random, count):
    """Every kind comes once before any comes again."""
    kinds = {
        "cpu": lambda: {"gpus": 0},
        "gpu": dict,
        "whole-host": lambda: {"gpus": 4},
        "gang": lambda: {"nodes": 2},
        "array": lambda: {"array": "1-3%2", "gpus": 1},
        "fails": lambda: {"failures": 100, "ends": {("failed", "exit_code")}},
        "retried": lambda: {"failures": 1, "retries": 1},
        "cancelled": lambda: {
            "lasts": True,
            "nodes": dice.choice((1, 2)),
            "cancel_after_s": dice.uniform(0, 4),
            "ends": {("cancelled", "cancelled")},
        },
        "time-limit": lambda: {"lasts": True, "time_limit": "4s", "ends": {("failed", "time_limit")}},
        "max-cost": lambda: {"lasts": True, "gpus": 1, "max_cost": "0.01", "ends": {("failed", "max_cost")}},
    }
    orders = []
    while len(orders) < count:
        for kind in dice.sample(list(kinds), len(kinds)):
            usual = {"steps": dice.randint(1, 12), "gpus": dice.choice((1, 2)), "project": dice.choice(PROJECTS)}
            orders.append(order_of(kind, **usual | kinds[kind]()))
    return orders[:count]


class User:
    """Sends each request until it is answered, as the client does. `orders` is what the API has accepted."""

    def __init__(self, pool):
        self._pool, self._chores = pool, queue.Queue()
        self._error = None
        self.orders, self.retries = [], 0
        threading.Thread(target=self._work, name="user", daemon=True).start()

    def submit(self, order):
        order.id = self._insist("jobs", order.document, order.key)["id"]
        self.orders.append(order)
        return order

    def submit_later(self, orders, over_s):
        self._chores.put((orders, over_s))

    def finish(self):
        self._chores.join()
        if self._error:
            raise self._error

    def leave(self):
        self._error = self._error or RuntimeError("The drill is over.")
        self._chores.put(None)

    def repeat(self, order):
        """The id that the API gives for the same order and key again, as after a reply that was lost."""
        return self._insist("jobs", order.document, order.key)["id"]

    def _work(self):
        while chore := self._chores.get():
            try:
                self._place(*chore)
            except Exception as error:
                self._error = self._error or error
            finally:
                self._chores.task_done()

    def _place(self, orders, over_s):
        for order in orders:
            self.submit(order)
            if order.cancel_after_s is None:
                time.sleep(over_s / len(orders))
            else:
                time.sleep(order.cancel_after_s)
                self._insist(f"jobs/{order.id}/cancel", None, f"cancel-{order.key}")

    def _insist(self, path, body, key):
        def send():
            if self._error:
                raise self._error
            self.retries += 1
            reply = self._pool.request("POST", path, json=body, headers={"Idempotency-Key": key})
            if reply.status_code >= 500:
                reply.raise_for_status()
            self.retries -= 1
            # A slow user's cancel can find its job failed already, by a full disk.
            assert reply.ok or reply.json()["code"] == "already_ended", f"POST {path}: {reply.text}"
            return reply.json()

        return until(send, f"an answer to POST {path}")
