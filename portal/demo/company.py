"""The demo's teams, people, queues, quotas, budgets and plans."""

from datetime import datetime, timedelta
from decimal import Decimal

from django.utils import timezone

from portal.demo.workload import MEMBERS_PER_TEAM, TEAM_OF, member_name
from projects.actor import SYSTEM
from projects.models import PlatformRole, Project, Role, Team, User
from projects.services.accounts import save_user
from projects.services.platform_roles import grant_platform_role
from projects.services.projects import create_project
from projects.services.records import save_setting
from projects.services.roles import set_role
from scheduler.control.budgets import set_budget
from scheduler.control.reservations import create_maintenance, create_reservation
from scheduler.idle.models import IdlePolicy
from scheduler.inventory.models import Node
from scheduler.inventory.upkeep import drain_node
from scheduler.jobs.models import Queue
from scheduler.sharing.models import Quota
from scheduler.sharing.services import save_queue

# Each team's guaranteed GPUs, and its budget for a month. That of vision is too small for its pace, to show an alert.
_TEAMS = {
    "language": ({"H100": 24, "H200": 8}, 120_000),
    "vision": ({"A100": 16, "H100": 8}, 38_000),
    "speech": ({"A100": 8}, 24_000),
    "robotics": ({"L40S": 8}, 14_000),
}
# Far shorter than a real site's, so that a visitor sees the whole course.
IDLE_TIMES_S = {"flag_after_s": 120, "warn_after_s": 300, "stop_after_s": 900, "startup_s": 0}


def found_company(password_hash: str, *, since: datetime) -> None:
    def person(username: str) -> User:
        user = User(username=username, password=password_hash, date_joined=since)
        save_user(actor=SYSTEM, user=user)
        return user

    for slug, (guarantees, _) in _TEAMS.items():
        team = Team(slug=slug, name=slug.capitalize())
        save_setting(actor=SYSTEM, item=team)
        for project in (project for project, owner in TEAM_OF.items() if owner == slug):
            create_project(actor=SYSTEM, slug=project, team=team)
        set_role(actor=SYSTEM, user=person(f"{slug}-lead"), scope=team, role=Role.MANAGER)
        for number in range(MEMBERS_PER_TEAM):
            set_role(actor=SYSTEM, user=person(member_name(slug, number + 1)), scope=team, role=Role.MEMBER)
        for model, gpus in guarantees.items():
            save_setting(actor=SYSTEM, item=Quota(team=team, gpu_model=model, guarantee=gpus))
    for role in (PlatformRole.FINANCE, PlatformRole.AUDITOR):
        grant_platform_role(actor=SYSTEM, user=person(role.value), role=role)

    save_queue(actor=SYSTEM, queue=Queue(name="spot", priority=-10, preemptible=True))
    interactive = save_queue(actor=SYSTEM, queue=Queue(name="interactive", priority=10))
    save_setting(actor=SYSTEM, item=IdlePolicy(queue=interactive, **IDLE_TIMES_S))


def make_plans() -> None:
    """After the history, since each of these looks at what has been spent and what runs."""
    for team in Team.objects.filter(slug__in=_TEAMS):
        set_budget(actor=SYSTEM, owner=team, amount=Decimal(_TEAMS[team.slug][1]))
    # Beyond the longest time limit, so that no running job is in the way.
    soon = timezone.now().replace(minute=0, second=0, microsecond=0) + timedelta(hours=52)
    create_reservation(
        actor=SYSTEM,
        project=Project.objects.get(slug="alignment"),
        resources={"gpus": 8, "gpu_models": ["H200"]},
        starts_at=soon,
        ends_at=soon + timedelta(hours=10),
        note="Release evaluation",
        simulated=True,
    )
    create_maintenance(
        actor=SYSTEM,
        nodes=list(Node.objects.filter(name__in=["t4-01", "t4-02"])),
        starts_at=soon - timedelta(hours=31),
        ends_at=soon - timedelta(hours=28),
        note="Firmware update",
    )
    drain_node(actor=SYSTEM, node=Node.objects.get(name="l40s-04"), reason="A fan is to be replaced.")
