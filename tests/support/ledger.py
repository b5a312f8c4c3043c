from datetime import timedelta

from django.utils import timezone

from billing.models import Statement
from billing.statements.closing import close_months
from tests.support.lines import hold


def a_future_rate(api):
    return api.operator.create("/rates", meter="gpu", gpu_model="Z9", per_hour=9, effective_from="2999-01-01")["id"]


def a_statement(project):
    """Gives its number. It bills an hour of an earlier month."""
    hold(project, timezone.now() - timedelta(days=62), 1, job=10**9)
    close_months()
    return Statement.objects.earliest("number").number
