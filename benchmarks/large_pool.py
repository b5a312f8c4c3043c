"""Fills an empty database with a large, busy pool and a year of its past. Django must be set up first."""

import random
from datetime import timedelta
from itertools import cycle
from typing import Any

import psycopg
from django.db import connection
from django.db.models import Model
from django.utils import timezone

from benchmarks.reports import load_lines
from billing.reports.summing import sum_new_charges
from billing.services import add_example_rates
from billing.statements.closing import close_months
from billing.statements.models import Statement
from marketplace.catalogue.services import save_template
from marketplace.quoting.models import JobForecast, Outcome
from marketplace.quoting.results import Range
from projects.actor import SYSTEM, Actor
from projects.models import AuditRecord, DataSet, Project, Storage, Team, User
from projects.services.roles import set_role
from projects.services.volumes import create_volume
from projects.webhooks.models import Webhook
from scheduler.alerts.models import Alert
from scheduler.budgets.models import Budget
from scheduler.control.budgets import set_budget
from scheduler.inventory.models import Agent, Cluster, Device, Node
from scheduler.jobs.models import Attempt, Claim, Job, JobEvent, JobLog, Member, Queue, Task
from scheduler.jobs.needs import encode_needs
from scheduler.jobs.spec import parse_spec
from scheduler.scaling.models import NodePool
from scheduler.sharing.models import Quota, Reservation
from scheduler.telemetry.backfill import backfill
from scheduler.telemetry.layout import GpuUse, Use

GPUS_PER_NODE = 8
_MODELS = ("NVIDIA H100", "NVIDIA H100", "NVIDIA A100", "NVIDIA L40S", "Tesla T4")
_SIZES = (1, 1, 1, 2, 2, 4, 8, 8)
_DAYS = 365
# One row for each past job, made from its GPU line in the ledger, so that the two agree.
_PAST = """
CREATE TEMPORARY TABLE past AS
SELECT substring(reference, 5)::bigint AS n, project_id, user_id, job_name, units::int AS gpus, amount, started_at,
  ended_at, CASE WHEN random() < 0.8 THEN 'succeeded' WHEN random() < 0.6 THEN 'failed' ELSE 'cancelled' END AS state
FROM billing_charge WHERE meter = 'gpu' AND reference <> 'job:0' ORDER BY 1
"""


def fill(database_url: str, nodes: int, jobs: int) -> dict[str, Any]:
    """100 projects in 20 teams. Most GPUs are held, and two jobs wait for each node. It gives `_examples`."""
    dice = random.Random(0)
    add_example_rates(actor=SYSTEM)
    teams = Team.objects.bulk_create(Team(slug=f"team-{n}") for n in range(20))
    projects = Project.objects.bulk_create(Project(slug=f"project-{n}", team=teams[n % 20]) for n in range(100))
    users = User.objects.bulk_create(User(username=f"user-{n}", password="!") for n in range(500))
    for user, project in zip(users, cycle(projects)):
        set_role(actor=SYSTEM, user=user, scope=project, role="member")
    set_role(actor=SYSTEM, user=users[0], scope=teams[0], role="member")
    pool = _add_nodes(nodes, dice)
    with psycopg.connect(database_url, autocommit=True, options="-c TimeZone=UTC") as database:
        load_lines(database, jobs + 1, _DAYS)
        add_past(database, nodes)
        database.execute("ANALYZE")
        while sum_new_charges():
            pass
        database.execute("DELETE FROM billing_closedmonth WHERE month = (SELECT max(month) FROM billing_closedmonth)")
        close_months()  # The last one properly, so that there are statements.
        _add_present(pool, list(zip(users, cycle(projects))), dice)
        for team in teams:
            Quota.objects.create(team=team, guarantee=max(nodes * GPUS_PER_NODE // 25, 1))
        for owner in (*teams, *projects):
            set_budget(actor=SYSTEM, owner=owner, amount=max(jobs // 10, 100), period="month", hard=False)
        database.execute("VACUUM ANALYZE")
    return _examples(projects[0], users[0])


def _examples(project: Project, member: User) -> dict[str, Any]:
    """For `address_of`: one of each thing that has a page, and that the member may see."""
    now, team = timezone.now(), project.team
    assert team is not None
    later = {"starts_at": now + timedelta(hours=9), "ends_at": now + timedelta(hours=12)}
    alert = {"kind": "budget_burn", "severity": "warning", "began_at": now, "fired_at": now}
    storage = Storage.objects.create(name="shared", path="/mnt/shared")
    size = {"gpus": GPUS_PER_NODE, "gpu_model": _MODELS[0], "cpus": 96, "memory_gib": 1024, "hourly_cost": 30}
    growth = NodePool.objects.create(name="burst", cluster=Cluster.objects.get(), max_nodes=100, **size)
    things = {
        "jobs#": Job.objects.filter(state="running").earliest("id"),
        "budgets#": Budget.objects.get(project=project),
        "quotas#": Quota.objects.get(team=team),
        "alerts#": Alert.objects.create(project=project, subject="budget:1", title="A budget burns fast", **alert),
        "reservations#": Reservation.objects.create(project=project, resources={"gpus": 8}, placements=[], **later),
        "templates#": save_template(actor=Actor.of(member), name="a", document={"command": "x"}, project=project.slug),
        "webhooks#": Webhook.objects.create(project=project, url="http://127.0.0.1/", events=[], enabled=False),
    }
    return {key: thing.pk for key, thing in things.items()} | {
        "nodes#": 1,
        "nodes": "node-0",
        "clusters": growth.cluster.name,
        "node-pools": growth.name,
        "projects": project.slug,
        "teams": team.slug,
        "queues": "normal",
        "policies": "normal",
        "catalogue": "training",
        "volumes": create_volume(actor=SYSTEM, project=project, name="data").name,
        "datasets": DataSet.objects.create(name="images", storage=storage, everyone=True).name,
        "statements#": Statement.objects.filter(project=project).values_list("number", flat=True).first() or 1,
    }


def _add_nodes(count: int, dice: random.Random) -> list[tuple[Node, list[Device]]]:
    cluster, _ = Cluster.objects.get_or_create(name="default")
    agent = Agent.objects.create(name="fleet", cluster=cluster, simulated=True, token_digest="none")
    # Nothing reports, so the readings are dated ahead to stay fresh.
    seen_at = timezone.now() + timedelta(days=1)
    nodes, devices = [], []
    for n in range(count):
        uuids = [f"GPU-{n:08x}-0000-0000-0000-{index:012x}" for index in range(GPUS_PER_NODE)]
        load = dice.random() ** 0.4
        readings = [
            {"uuid": uuid, "utilisation": round(load * (dice.random() > 0.1), 2), "memory_used_mib": 40_000}
            | {"temperature_c": 35 + round(50 * load), "power_w": 400.5, "energy_j": 1e9}
            for uuid in uuids
        ]
        node = Node(id=n + 1, name=f"node-{n}", agent=agent, runtime="simulated", rack=f"r{n // 16}")
        node.cpu_milli, node.memory_mib, node.last_seen_at = 128_000, 2**20, seen_at
        node.telemetry, node.draining = {"cpu_load": load, "gpus": readings}, n % 97 == 96
        nodes.append(node)
        devices.append(
            [
                Device(id=n * GPUS_PER_NODE + index + 1, node=node, uuid=uuid, index=index, model=_MODELS[n % 5])
                for index, uuid in enumerate(uuids)
            ]
        )
    Node.objects.bulk_create(nodes, batch_size=500)
    Device.objects.bulk_create((device for own in devices for device in own), batch_size=2000)
    return list(zip(nodes, devices, strict=True))


def add_past(database: psycopg.Connection, nodes: int, *, audited: bool = True) -> None:
    """Its audit records take the chain's first places, so a database in use must do without them."""

    def insert(model: type[Model], source: str = "past", **columns: str) -> None:
        """Columns that are not given get the model's defaults."""
        fields = model._meta.concrete_fields
        rest = [it for it in fields if it.column not in columns and not (it.primary_key or it.has_db_default())]
        values = [it.get_db_prep_save(it.get_default(), connection) for it in rest]
        names = ", ".join(f'"{name}"' for name in (*columns, *(it.column for it in rest)))
        selected = ", ".join([*columns.values(), *(f"%s::{it.db_type(connection)}" for it in rest)])
        database.execute(f"INSERT INTO {model._meta.db_table} ({names}) SELECT {selected} FROM {source}", values)
        if "id" in columns:
            table = model._meta.db_table
            database.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")

    database.execute(_PAST)
    times = {"started_at": "started_at", "ended_at": "ended_at"}
    insert(
        Job,
        id="n",
        name="job_name",
        project_id="project_id",
        owner_id="user_id",
        state="state",
        queue_id=str(Queue.objects.get(is_default=True).pk),
        cost="amount",
        time_limit_s="14400",
        submitted_at="started_at - interval '1 min'",
        needs=f"'{_needs(1)}'",
        message="'It has ended.'",
        spec="jsonb_build_object('command', 'python train.py', 'resources', jsonb_build_object('gpus', gpus))",
        **times,
    )
    insert(Task, id="n", job_id="n", state="state", attempt_count="1")
    insert(Attempt, id="n", job_id="n", task_id="n", number="1", deadline="ended_at", reason="'completed'", **times)
    held = {"cpu_milli": "8000 * gpus", "memory_mib": "65536 * gpus", "metered_until": "ended_at", "released": "true"}
    insert(Member, id="n", attempt_id="n", rank="0", node_id=f"mod(n, {nodes}) + 1", phase="'exited'", **held)
    claimed = {"milli": "1000", "claimed_at": "started_at", "released_at": "ended_at"}
    device = f"mod(n, {nodes}) * {GPUS_PER_NODE} + slot"
    insert(Claim, "past, generate_series(1, gpus) slot", member_id="n", device_id=device, **claimed)
    insert(JobLog, job_id="n", archived="true")
    insert(JobEvent, job_id="n", at="ended_at", state="state", reason="'completed'")
    said = {
        f"{end}_{edge}": at
        for end, at in zip(("start", "finish"), times, strict=True)
        for edge in ("early", "likely", "late")
    }
    insert(Outcome, job_id="n", made_at="started_at", learned="true", starts_now="gpus < 2", expected="amount", **said)
    submitted = {"actor": "'user-' || mod(n, 500)", "action": "'job.submitted'", "target": "'job:' || n"}
    if audited:
        insert(AuditRecord, at="started_at", project_id="project_id", position="n", **submitted)


def _add_present(
    pool: list[tuple[Node, list[Device]]], people: list[tuple[User, Project]], dice: random.Random
) -> None:
    now, queue = timezone.now(), Queue.objects.get(is_default=True)
    needs = {gpus: _needs(gpus) for gpus in _SIZES}

    def job(gpus: int, who: tuple[User, Project], **facts: Any) -> Job:
        spec = {"command": "python train.py", "resources": {"gpus": gpus}, "simulate": "1h"}
        made = Job(name=f"train-{dice.randrange(9999)}", owner=who[0], project=who[1], queue=queue, spec=spec, **facts)
        made.needs, made.simulated, made.time_limit_s = needs[gpus], True, 8 * 3600
        return made

    placed: list[tuple[Job, Node, list[Device]]] = []
    for node, free in pool:
        while free and (not placed or dice.random() < 0.93):
            size = dice.choice([size for size in _SIZES if size <= len(free)])
            who, began = dice.choice(people) if placed else people[0], now - timedelta(hours=4 * dice.random())
            placed.append((job(size, who, state="running", started_at=began), node, free[:size]))
            free = free[size:]
    waiting = [job(dice.choice(_SIZES), dice.choice(people), message="It waits its turn.") for _ in 2 * pool]
    jobs = Job.objects.bulk_create([*(job for job, _, _ in placed), *waiting], batch_size=1000)
    tasks = Task.objects.bulk_create(Task(job=job, state=job.state) for job in jobs)
    JobLog.objects.bulk_create(JobLog(job=job) for job in jobs)
    attempts = Attempt.objects.bulk_create(
        Attempt(job=job, task=task, number=1, started_at=job.started_at, deadline=job.started_at + timedelta(hours=8))
        for (job, _, _), task in zip(placed, tasks, strict=False)
    )
    members = Member.objects.bulk_create(
        Member(attempt=attempt, rank=0, node=node, phase="running", metered_until=now, **_host_share(gpus))
        for attempt, (_, node, gpus) in zip(attempts, placed, strict=True)
    )
    Claim.objects.bulk_create(
        Claim(member=member, device=device, milli=1000, claimed_at=member.attempt.started_at)
        for member, (_, _, gpus) in zip(members, placed, strict=True)
        for device in gpus
    )
    forecasts = [JobForecast(job=job, made_at=now, learned=True) for job in jobs]
    for forecast in forecasts:
        start = forecast.job.started_at or now + timedelta(hours=9 * dice.random())
        forecast.start, forecast.finish = Range.at(start), Range.at(start + timedelta(hours=dice.uniform(4, 8)))
    JobForecast.objects.bulk_create(forecasts, batch_size=1000)
    busy = GpuUse(utilisation=0.9, memory_used_mib=40_000, temperature_c=70, power_w=400)
    backfill([pool[0][0]], lambda member, at: Use(4, 8192, [busy] * len(member.claims.all())))


def _host_share(gpus: list[Device]) -> dict[str, int]:
    return {"cpu_milli": 8000 * len(gpus), "memory_mib": 65_536 * len(gpus)}


def _needs(gpus: int) -> str:
    return encode_needs(parse_spec({"command": "true", "resources": {"gpus": gpus}, "simulate": "1h"}), [])
