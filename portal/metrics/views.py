from collections.abc import Iterator

from django.http import HttpResponse
from django.utils import timezone
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.registry import Collector
from rest_framework.request import Request

from portal.api.base import View
from portal.metrics.families import Names
from portal.metrics.health import health_metrics
from portal.metrics.money import money_metrics
from portal.metrics.pool import pool_metrics
from portal.metrics.processes import process_metrics
from portal.metrics.requests import request_metrics
from portal.metrics.scaling import scaling_metrics
from portal.metrics.work import work_metrics
from projects.access import require_operator
from projects.models import Team
from projects.scopes import Scope


class _Everything(Collector):
    def collect(self) -> Iterator[Metric]:
        now, teams = timezone.now(), Names(Team.objects.order_by("id").values_list("id", "slug"))
        yield from pool_metrics()
        yield from work_metrics(now, teams)
        yield from money_metrics(now, teams)
        yield from scaling_metrics(now)
        yield from health_metrics(now)
        yield from process_metrics()
        yield from request_metrics()


class Metrics(View):
    schema = None
    scope = Scope.METRICS

    def get(self, request: Request) -> HttpResponse:
        require_operator(self.actor)
        return HttpResponse(generate_latest(_Everything()), content_type=CONTENT_TYPE_PLAIN_0_0_4)
