from datetime import timedelta

from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from portal.backoffice import counting
from projects.actor import SYSTEM
from projects.models import Storage, Team
from projects.notices.services import notify
from projects.services.accounts import create_service_account, create_token, create_user
from projects.services.projects import create_project
from projects.services.roles import set_role
from projects.services.secrets import set_secret
from projects.services.volumes import create_volume
from projects.webhooks.models import Webhook
from scheduler.alerts.models import Alert
from scheduler.budgets.models import Budget
from scheduler.control.tick import tick
from scheduler.inventory.models import Node
from tests.support.addresses import address_of, routes
from tests.support.receivers import HOOK_URL, a_webhook

_FIXED = {"/api/v1/schema", "/readyz"}  # They list no rows.


def queries_for(get, url):
    """None unless it is shown."""
    with CaptureQueriesContext(connection) as queries:
        status = get(url).status_code
    assert status < 500, url
    return len(queries) if status == 200 else None


def test_no_page_or_list_asks_more_of_the_database_as_its_rows_grow(web, cast, api, add_host):
    host = add_host("gpu-1", gpus=16)
    retried = api.manager.submit(gpus=2, retries=10)

    def add_one_of_everything(n):
        team = Team.objects.create(slug=f"team-{n}")
        create_project(actor=SYSTEM, slug=f"project-{n}", team=team)
        set_role(actor=SYSTEM, user=cast.manager, scope=team, role="manager")
        user = create_user(actor=SYSTEM, username=f"user-{n}", password=None)
        set_role(actor=SYSTEM, user=user, scope=cast.vision, role="viewer")
        create_token(actor=SYSTEM, user=cast.manager, name=f"token-{n}")
        create_service_account(actor=SYSTEM, project=cast.vision, name=f"ci-{n}", role="member")
        set_secret(actor=SYSTEM, project=cast.vision, name=f"KEY_{n}", value="x")
        storage = Storage.objects.create(name=f"storage-{n}", path="/mnt")
        create_volume(actor=SYSTEM, project=cast.vision, name=f"volume-{n}", storage=storage.name)
        host.start(retried)
        host.put_output(retried, f"file-{n}", b"x")
        host.finish(retried, exit_code=1)
        add_host(f"more-{n}", gpus=1, model=f"Model {n}", runtime="process", cpus=1)
        api.manager.post(f"/jobs/{api.manager.submit(project=f'project-{n}')}/cancel")
        api.manager.submit(project="vision", after=[retried])
        period = {"starts_at": (timezone.now() + timedelta(days=n + 1)).isoformat(), "duration": "1h"}
        api.operator.create("/queues", name=f"queue-{n}", teams=[team.slug], projects=["vision"])
        api.operator.create("/maintenance", nodes=[f"more-{n}"], **period)
        api.manager.create("/reservations", project="vision", resources={"gpus": 1, "gpu_models": "H100"}, **period)
        for owner in ({"team": team.slug}, {"project": f"project-{n}"}):
            api.operator.create("/quotas", guarantee=1, ends_at=period["starts_at"], **owner)
            api.operator.change("/shares", "PUT", weight=2, **owner)
        add_money(n, team)
        api.manager.submit(project="vision", array="1-2", after=[retried])
        api.operator.create("/webhooks", project="vision", url=f"{HOOK_URL}/{n}")
        notify([cast.manager, cast.operator], f"Notice {n}", "", "/")
        now = timezone.now()
        alert = {"kind": "budget_burn", "severity": "warning", "began_at": now, "fired_at": now}
        Alert.objects.create(subject=f"budget:{n}", team=team, **alert)
        Alert.objects.create(subject=f"budget:{n}", project=cast.vision, resolved_at=now, **alert)
        tick()

    def add_money(n, team):
        running = api.manager.submit(project=f"project-{n}", gpus=1, resources={"gpu_models": "H100", "cpus": 1})
        host.start(running)
        api.operator.change(f"/teams/{team.slug}/budget", "PUT", amount=10**6)
        api.operator.change(f"/projects/project-{n}/budget", "PUT", amount=10**6, period="once")
        api.manager.change(f"/jobs/{running}/budget", "PUT", amount=10**5)
        api.manager.create("/requests", project=f"project-{n}", more=1, reason="A deadline")
        api.operator.create("/corrections", project=f"project-{n}", amount=1, reason="A mistake")

    a_webhook(api)
    add_one_of_everything(0)
    add_one_of_everything(1)  # Some queries are made only once there are rows of several kinds.
    examples = {"jobs#": retried, "nodes#": Node.objects.get(name="gpu-1").pk, "nodes": "gpu-1", "queues": "normal"}
    examples |= {"projects": "vision", "teams": "team-0", "catalogue": "batch", "webhooks#": Webhook.objects.first().pk}
    examples |= {"budgets#": Budget.objects.get(team__slug="team-0").pk}
    urls = sorted({url for route in routes() if (url := address_of(route, examples))} - _FIXED)

    def count():
        counts = {}
        for url in urls:
            for who in ("operator",) if url.startswith("/admin/") else ("operator", "manager"):
                reader = getattr(api if url.startswith("/api/") else web, who)
                counts[who, url] = queries_for(reader.get, url.removeprefix("/api/v1"))
        return {key: count for key, count in counts.items() if count is not None}

    few = count()
    for n in (2, 3, 4):
        add_one_of_everything(n)
    many = count()
    assert {
        ("manager", "/cluster/"),
        ("manager", "/api/v1/budgets"),
        ("operator", "/admin/scheduler/job/"),
    } < few.keys()
    assert many.keys() == few.keys()
    # A first visit also fills caches, which is worth fewer queries than three more rows would be.
    assert {key: (few[key], count) for key, count in many.items() if count > few[key]} == {}
    # The catalogue also quotes each one-click scenario, which reads the pool and its accounts.
    assert {key: count for key, count in many.items() if count > (75 if key[1] == "/catalogue/" else 45)} == {}


def test_the_admin_estimates_only_the_whole_of_a_large_table(web, monkeypatch):
    Team.objects.bulk_create(Team(slug=f"team-{n}") for n in range(3))
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE projects_team")
    Team.objects.create(slug="team-3")

    def counted(query=""):
        return web.operator.get(f"/admin/projects/team/{query}").context["cl"].result_count

    assert counted() == 4
    monkeypatch.setattr(counting, "ESTIMATED_FROM", 3)
    assert (counted(), counted("?q=team")) == (3, 4)
