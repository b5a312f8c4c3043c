from dataclasses import asdict
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing.queries import month_of, totals, visible_charges
from portal.api.base import View
from portal.api.fields import Moment, Money, PeriodQuery
from projects.access import get_project


def _measured() -> serializers.FloatField:
    return serializers.FloatField(allow_null=True, help_text="Null where none was measured.")


class UsageSerializer(serializers.Serializer[Any]):
    to = Moment()
    cost = Money(help_text="After credits and corrections.")
    credits = Money(help_text="The part of the cost that was given back: zero or less.")
    corrections = Money()
    currency = serializers.CharField()
    gpu_seconds = serializers.FloatField()
    busy_gpu_seconds = serializers.FloatField()
    idle_gpu_seconds = serializers.FloatField()
    unknown_gpu_seconds = serializers.FloatField(help_text="The part that no reading showed to be busy or idle.")
    unpriced_gpu_seconds = serializers.FloatField(help_text="The part that was held on GPUs with no rate.")
    cpu_hours = serializers.FloatField()
    ram_gib_hours = serializers.FloatField()
    storage_gib_hours = _measured()
    egress_gib = _measured()
    energy_kwh = _measured()

    def get_fields(self) -> dict[str, Any]:
        return {"from": Moment(), **super().get_fields()}


class Usage(View):
    @extend_schema(summary="Add up usage and cost", parameters=[PeriodQuery], responses=UsageSerializer)
    def get(self, request: Request) -> Response:
        query = self.read_query(PeriodQuery)
        charges = visible_charges(self.actor)
        if "project" in query:
            charges = charges.filter(project=get_project(self.actor, query["project"]))
        # With only an end, the period starts with the month that it ends in.
        last_moment = query["to"] - timedelta(microseconds=1) if "to" in query else timezone.now()
        start = query.get("from") or month_of(min(last_moment, timezone.now()))[0]
        end = query.get("to") or month_of(max(start, timezone.now()))[1]
        used = asdict(totals(charges, start, end))
        return Response(UsageSerializer({"from": start, "to": end, "currency": settings.GPUYARD_CURRENCY, **used}).data)
