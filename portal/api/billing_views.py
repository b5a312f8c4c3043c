from dataclasses import asdict
from typing import Any

from django.conf import settings
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing.reports.report import totals_of
from billing.reports.selecting import select
from portal.api.base import View
from portal.api.fields import Moment, Money
from portal.api.report_views import SelectionQuery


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
    @extend_schema(summary="Add up usage and cost", parameters=[SelectionQuery], responses=UsageSerializer)
    def get(self, request: Request) -> Response:
        selection = select(self.actor, self.read_query(SelectionQuery))
        period = {"from": selection.start, "to": selection.end, "currency": settings.GPUYARD_CURRENCY}
        return Response(UsageSerializer(period | asdict(totals_of(selection))).data)
