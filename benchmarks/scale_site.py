"""Bulk-loads the site that the scale benchmark starts from. Django must be set up first."""

from collections import defaultdict
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache
from random import Random
from typing import Any, TypeVar

import psycopg
from django.db import connection, transaction
from django.db.models import Model
from django.utils import timezone

from agents.protocol import GpuInfo, Inventory
from benchmarks.large_pool import add_past
from benchmarks.reports import load_lines
from benchmarks.scale_work import (
    CPUS,
    GPUS_PER_NODE,
    MEMORY_GIB,
    MODELS,
    PROJECTS,
    TEAMS,
    URGENT_QUEUE,
    USERS,
    WAITING_PER_NODE,
    Work,
    draw_work,
)
from billing.reports.summing import sum_new_charges
from projects.actor import SYSTEM
from projects.crypto import digest
from projects.models import ApiToken, Project, Team, User
from projects.services.roles import set_role
from scheduler.budgets.ceilings import Tariff
from scheduler.budgets.models import Budget, Level, Period
from scheduler.control.metering import due_after
from scheduler.idle.models import IdlePolicy
from scheduler.inventory.models import Agent, Device, Node
from scheduler.inventory.queries import load_pool
from scheduler.inventory.services import register_agent
from scheduler.jobs.models import Attempt, Claim, Job, JobLog, Member, Queue, Task, UnlearnedJob
from scheduler.jobs.needs import encode_needs
from scheduler.jobs.spec import parse_spec
from scheduler.sharing.models import Quota

_SPARE = 1.01
_Row = TypeVar("_Row", bound=Model)
_Placed = tuple[Work, Node, list[Device]]


def fill(database_url: str, server_url: str, nodes: int, past_jobs: int) -> dict[str, Any]:
    """Gives what the fleet and the users need to take over."""
    dice = Random(0)
    credentials = register_agent(actor=SYSTEM, name="fleet", server_url=server_url, simulated=True)
    with transaction.atomic():
        people, tokens = _add_people(nodes, dice)
        inventories = {f"node-{number}": _inventory(number) for number in range(nodes)}
        pool = _add_nodes(inventories)
    with psycopg.connect(database_url, autocommit=True, options="-c TimeZone=UTC") as database:
        if past_jobs:
            load_lines(database, past_jobs + 1, 365)
            add_past(database, nodes, audited=False)
            while sum_new_charges():
                pass
        database.execute("ANALYZE")
        with transaction.atomic():
            members = _add_present(pool, people, dice)
        database.execute("VACUUM ANALYZE")
    fleet = {name: {"inventory": it.model_dump(), "members": members[name]} for name, it in inventories.items()}
    return {"credentials": credentials.model_dump(), "tokens": tokens, "nodes": fleet}


def _add_people(nodes: int, dice: Random) -> tuple[list[tuple[User, Project]], list[str]]:
    """Half of the pool is guaranteed. Everybody has a budget, half of them hard, and a few of those are too small."""
    gpus = nodes * GPUS_PER_NODE
    teams = Team.objects.bulk_create(Team(slug=f"team-{n}") for n in range(TEAMS))
    projects = Project.objects.bulk_create(Project(slug=f"project-{n}", team=teams[n % TEAMS]) for n in range(PROJECTS))
    users = User.objects.bulk_create(User(username=f"user-{n}", password="!") for n in range(USERS))
    people = [(user, projects[number % PROJECTS]) for number, user in enumerate(users)]
    for user, project in people:
        set_role(actor=SYSTEM, user=user, scope=project, role="member")
    tokens = [f"gy_{dice.getrandbits(160):040x}" for _ in users]
    ApiToken.objects.bulk_create(
        ApiToken(user=user, name="benchmark", digest=digest(token), hint=token[:8])
        for user, token in zip(users, tokens, strict=True)
    )
    Quota.objects.bulk_create(Quota(team=it, guarantee=gpus // (2 * TEAMS), ceiling=max(gpus // 8, 32)) for it in teams)
    Quota.objects.bulk_create(Quota(project=it, ceiling=max(gpus // 50, 32)) for it in projects[::4])
    monthly = {"period": Period.MONTH, "level": max(Level.values), "set_by": SYSTEM.name}
    Budget.objects.bulk_create(Budget(team=it, amount=10**8, hard=n % 2 == 0, **monthly) for n, it in enumerate(teams))
    Budget.objects.bulk_create(
        Budget(project=it, amount=10 * nodes if n % 20 == 19 else 10**7, hard=n % 2 == 1, **monthly)
        for n, it in enumerate(projects)
    )
    Queue.objects.create(name=URGENT_QUEUE, priority=10)
    IdlePolicy.objects.create(queue=Queue.objects.get(is_default=True))
    return people, tokens


def _inventory(number: int) -> Inventory:
    gpus = [
        GpuInfo(uuid=f"GPU-{number:08x}-0000-0000-0000-{n:012x}", index=n, model=MODELS[number % 5], memory_mib=81_559)
        for n in range(GPUS_PER_NODE)
    ]
    size = {"cpu_milli": CPUS * 1000, "memory_mib": MEMORY_GIB * 1024}
    return Inventory(runtime="simulated", gpus=gpus, cuda_version="13.0", rack=f"rack-{number // 16}", **size)


def _add_nodes(inventories: dict[str, Inventory]) -> dict[Node, list[Device]]:
    agent = Agent.objects.get(name="fleet")
    facts = {"runtime", "cpu_milli", "memory_mib", "cuda_version", "rack"}
    nodes = _add([Node(name=name, agent=agent, **it.model_dump(include=facts)) for name, it in inventories.items()])
    card = {"uuid", "index", "model", "memory_mib"}
    pool = {it: [Device(node=it, **gpu.model_dump(include=card)) for gpu in inventories[it.name].gpus] for it in nodes}
    _add([device for devices in pool.values() for device in devices])
    return pool


def _add_present(
    pool: dict[Node, list[Device]], people: list[tuple[User, Project]], dice: Random
) -> dict[str, list[dict[str, Any]]]:
    """As if it had been running for hours. It gives each node's members."""
    now, tariff = timezone.now(), Tariff(load_pool())
    queues = {False: Queue.objects.get(is_default=True), True: Queue.objects.get(name=URGENT_QUEUE)}

    @cache
    def needs_of(resources: str, urgent: bool, preemptible: bool) -> tuple[dict[str, Any], str, Decimal]:
        spec = parse_spec({"command": "python train.py", "resources": asked[resources], "simulate": "1h"})
        needs = encode_needs(spec, [])
        return spec.standard(), needs, tariff.hourly(needs, queues[urgent].name, preemptible, 3600).most

    asked: dict[str, dict[str, Any]] = {}

    def job(work: Work, **facts: Any) -> Job:
        asked[str(work.resources)] = work.resources
        spec, needs, most = needs_of(str(work.resources), work.urgent, work.preemptible)
        made = Job(name=f"train-{dice.randrange(9999)}", spec=spec | work.job_file, needs=needs, **facts)
        (made.owner, made.project), made.queue, made.simulated = people[work.user], queues[work.urgent], True
        made.time_limit_s, made.preemptible = work.limit_s, work.preemptible
        made.ceiling = round(most * (work.limit_s + 30) / 3600, 6)
        return made

    placed = _place(pool, dice)
    # Run times have no memory, so what is left of one is drawn like the whole, and so is its age.
    ages = [min(draw_work(dice).run_s, work.limit_s - work.run_s - 300) for work, _, _ in placed]
    running = [
        job(work._replace(run_s=work.run_s + age), state="running", started_at=now - timedelta(seconds=age))
        for (work, _, _), age in zip(placed, ages, strict=True)
    ]
    for each in running:
        each.submitted_at = (each.started_at or now) - timedelta(hours=3 * dice.random())
    arrivals = sorted(
        now - timedelta(hours=3 * dice.random()) for _ in range(int(len(pool) * WAITING_PER_NODE * _SPARE))
    )
    waiting = [job(draw_work(dice)._replace(urgent=False), submitted_at=at) for at in arrivals]
    jobs = _add(running + waiting)
    tasks = _add([Task(job=it, state=it.state, attempt_count=int(it.state == "running")) for it in jobs])
    _add([JobLog(job=it) for it in jobs])
    _add([UnlearnedJob(job=it) for it in waiting[-2000:]])
    attempts = _add([_attempt(task, task.job.started_at) for task in tasks if task.job.started_at])
    members = []
    for attempt, (work, node, gpus) in zip(attempts, placed, strict=True):
        age, share = now - attempt.started_at, len(gpus) / GPUS_PER_NODE
        mark = now - min(due_after(age, len(placed)), age) * dice.random() * 0.9
        members.append(Member(attempt=attempt, rank=0, node=node, phase="running", metered_until=mark))
        members[-1].cpu_milli = int(work.resources.get("cpus", share * CPUS) * 1000)
        members[-1].memory_mib = int(str(work.resources.get("memory", int(share * MEMORY_GIB))).strip("GiB")) * 1024
    held, claims = defaultdict(list), []
    for member, (work, node, gpus) in zip(_add(members), placed, strict=True):
        claims += [Claim(member=member, device=it, milli=1000, claimed_at=member.attempt.started_at) for it in gpus]
        held[node.name].append({"id": member.pk, "gpus": [it.uuid for it in gpus], "left_s": work.run_s})
    _add(claims)
    return held


def _attempt(task: Task, began: datetime) -> Attempt:
    times = {"started_at": began, "running_at": began, "deadline": began + timedelta(seconds=task.job.time_limit_s)}
    return Attempt(job=task.job, task=task, number=1, cluster="default", **times)


def _place(pool: dict[Node, list[Device]], dice: Random) -> list[_Placed]:
    """Each job goes to the first node with room, until the pool is all but full."""
    placed: list[_Placed] = []
    free, misses = {node: list(devices) for node, devices in pool.items()}, 0
    while misses < 100:
        work = draw_work(dice)
        count, model = work.resources["gpus"], work.resources.get("gpu_models", [""])[0]
        if node := next((it for it, gpus in free.items() if count <= len(gpus) and model in gpus[0].model), None):
            resources = {name: value for name, value in work.resources.items() if name != "nodes"}
            placed.append((work._replace(resources=resources), node, free[node][:count]))
            free[node] = free[node][count:]
            if not free[node]:
                del free[node]
        else:
            misses += 1
    return placed


def _add(rows: list[_Row]) -> list[_Row]:
    """By COPY, which is several times as fast as `bulk_create`."""
    meta = rows[0]._meta
    database = connection.cursor().db
    with database.cursor() as cursor:
        if meta.auto_field:
            numbers = "SELECT nextval(pg_get_serial_sequence(%s, 'id')) FROM generate_series(1, %s)"
            cursor.execute(numbers, [meta.db_table, len(rows)])
            for row, (number,) in zip(rows, cursor.fetchall(), strict=True):
                row.pk = number
        fields = [it for it in meta.concrete_fields if not hasattr(getattr(rows[0], it.attname), "resolve_expression")]
        columns = ", ".join(f'"{it.column}"' for it in fields)
        with cursor.copy(f"COPY {meta.db_table} ({columns}) FROM STDIN") as copy:
            for row in rows:
                row._prepare_related_fields_for_save("copy")  # type: ignore[attr-defined]
                copy.write_row([it.get_db_prep_save(getattr(row, it.attname), database) for it in fields])
    return rows
