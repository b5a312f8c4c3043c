"""Times the chores that read every GPU, and measures a row of the history, in a database of its own.

    .venv/bin/python -m benchmarks.history [--nodes 1250] [--minutes 3]

Each node has eight GPUs, each GPU a job of its own, and every tenth job is idle under a policy.
"""

import argparse
import os
import time
from collections import defaultdict
from datetime import timedelta

import django
import time_machine
from django.core.management import call_command
from django.db import connection
from django.utils import timezone

from tests.support import services, throwaway


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1250)
    parser.add_argument("--minutes", type=int, default=3)
    options = parser.parse_args()
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    with services.running(throwaway.POSTGRES):
        call_command("migrate", verbosity=0)
        _fill(options.nodes)
        _measure(options.minutes)


def _fill(count: int) -> None:
    from projects.models import Project, User
    from scheduler.models import Agent, Attempt, Claim, Cluster, Device, IdlePolicy, Job, Member, Node, Queue, Task

    now, queue = timezone.now(), Queue.objects.get()
    IdlePolicy.objects.create(queue=queue, startup_s=0)
    agent = Agent.objects.create(name="fleet", cluster=Cluster.objects.create(name="bench"))
    nodes = Node.objects.bulk_create(Node(name=f"n{n}", agent=agent, cpu_milli=1, memory_mib=1) for n in range(count))
    gpus = Device.objects.bulk_create(Device(node=it, uuid=f"{it}-{n}", index=n) for it in nodes for n in range(8))
    common = {"project": Project.objects.create(slug="bench"), "owner": User.objects.create(username="bench")}
    jobs = Job.objects.bulk_create(Job(queue=queue, spec={}, time_limit_s=1, state="running", **common) for _ in gpus)
    tasks = Task.objects.bulk_create(Task(job=job, state="running") for job in jobs)
    attempts = Attempt.objects.bulk_create(
        Attempt(job=task.job, task=task, number=1, started_at=now, deadline=now) for task in tasks
    )
    members = Member.objects.bulk_create(
        Member(attempt=it, rank=0, node=gpu.node, cpu_milli=1, memory_mib=1, phase="running", metered_until=now)
        for it, gpu in zip(attempts, gpus, strict=True)
    )
    Claim.objects.bulk_create(
        Claim(member=member, device=gpu, milli=1000, claimed_at=now) for member, gpu in zip(members, gpus, strict=True)
    )
    for member, gpu in zip(members, gpus, strict=True):
        card = {"utilisation": 0.9 * bool(member.pk % 10), "memory_used_mib": 9000, "temperature_c": 60, "power_w": 300}
        gpu.node.telemetry.setdefault("gpus", []).append({"uuid": gpu.uuid} | card)
        gpu.node.telemetry.setdefault("members", []).append({"id": member.pk, "cpus": 2, "memory_used_mib": 4000})
        gpu.node.telemetry |= {"cpu_load": 0.3, "memory_used_mib": 32_000}
    Node.objects.bulk_update(nodes, ["telemetry"], batch_size=200)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")


def _measure(minutes: int) -> None:
    from portal.workers import tasks
    from scheduler.models import MemberSample, MemberSummary, Node, NodeSample

    took = defaultdict(list)
    with time_machine.travel(timezone.now(), tick=False) as clock:
        for _ in range(4 * minutes):
            clock.shift(timedelta(seconds=15))
            Node.objects.update(last_seen_at=timezone.now())
            for chore in (tasks.keep_history, tasks.watch_idle, tasks.check_alerts):
                began = time.perf_counter()
                chore()
                took[chore.name].append(time.perf_counter() - began)
    for name, times in took.items():
        print(f"{name}: {sum(times) / len(times):.2f} s on average, {max(times):.2f} s at most")
    with connection.cursor() as cursor:
        cursor.execute(f"VACUUM FULL {MemberSummary._meta.db_table}")  # A summary is rewritten only while it runs.
        for model in (NodeSample, MemberSample, MemberSummary):
            cursor.execute("SELECT pg_total_relation_size(%s)", [model._meta.db_table])
            print(f"{model.__name__}: {cursor.fetchone()[0] / model.objects.count():.0f} bytes a row, with indexes")


if __name__ == "__main__":
    main()
