"""Furnishes a new database as the demo."""

from datetime import timedelta
from random import Random

from django.utils import timezone

from billing.services import example_rates
from portal.demo.company import found_company, make_plans
from portal.demo.fleet import demo_fleet
from portal.demo.history import write_history
from portal.demo.month import play_month
from portal.demo.node_pools import add_node_pool
from projects.actor import SYSTEM
from projects.audit import record
from projects.models import AuditRecord, User

USERS_TO_TRY = ["vision-1", "vision-lead", "finance", "auditor"]
_FURNISHED = "demo.furnished"
_HISTORY = timedelta(days=31)


def is_demo() -> bool:
    return AuditRecord.objects.filter(action=_FURNISHED).exists()


def set_rates() -> None:
    """The service that adds rates refuses the past, as it should for real money."""
    for rate in example_rates():
        rate.effective_from = timezone.now() - _HISTORY
        rate.save()


def furnish(administrator: User) -> None:
    """Call it in the transaction of the first start, once the demo's nodes are known."""
    now, nodes = timezone.now(), list(demo_fleet())
    since = now - _HISTORY
    found_company(administrator.password, since=since)
    write_history(play_month(nodes, since, now, Random(0)), nodes, now)
    make_plans()
    add_node_pool()
    record(SYSTEM, _FURNISHED, target=f"{_HISTORY.days} days of simulated history")
