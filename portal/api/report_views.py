from datetime import date
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.http import StreamingHttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from billing.exports.export import FORMATS, export
from billing.reports.report import GROUPINGS, make_report
from billing.reports.selecting import NONE, select
from portal.api.base import View
from portal.api.downloads import FILES, audited_export
from portal.api.fields import Moment, Money, PeriodQuery
from projects.access import costed_projects, get_project


def _filter(help_text: str) -> serializers.CharField:
    return serializers.CharField(required=False, max_length=200, help_text=help_text)


class SelectionQuery(PeriodQuery):
    team = _filter(f"The project's team when the usage was posted, or {NONE}.")
    user = _filter(f"A username, or {NONE}.")
    gpu_model = _filter(f"Whole words of a model's name, or {NONE} for work with no GPU.")
    scenario = _filter(f"Such as training, or {NONE}.")
    reference = _filter("Such as job:12. A number alone is a job's.")
    simulated = serializers.BooleanField(allow_null=True, default=None, help_text="Both kinds unless given.")


class ReportQuery(SelectionQuery):
    by = serializers.ChoiceField(list(GROUPINGS), default="project")
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=100)
    offset = serializers.IntegerField(min_value=0, max_value=10**9, default=0)


class ExportQuery(SelectionQuery):
    format = serializers.ChoiceField(FORMATS, default="csv")
    by = serializers.ChoiceField(list(GROUPINGS), required=False, help_text="A row for each group, not for each line.")
    month = serializers.DateField(
        input_formats=["%Y-%m"],
        required=False,
        error_messages={"invalid": "Write a month like 2026-03."},
        help_text="Such as 2026-03: the lines that this month's statements bill, in place of `from` and `to`.",
    )

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "month" in attrs and not date(1970, 1, 1) <= attrs["month"] < date(9000, 1, 1):
            raise serializers.ValidationError({"month": "Write a month like 2026-03."})
        if "month" in attrs and attrs.keys() & {"from", "to"}:
            raise serializers.ValidationError({"month": "Give a month or a period, not both."})
        return super().validate(attrs)


class CostSumSerializer(serializers.Serializer[Any]):
    cost = Money(help_text="After credits and corrections.")
    simulated_cost = Money(help_text="The part that simulated jobs ran up.")
    idle_cost = Money(help_text="The part that paid for GPUs that were held and idle.")
    gpu_seconds = serializers.FloatField()
    busy_gpu_seconds = serializers.FloatField()
    idle_gpu_seconds = serializers.FloatField()
    unknown_gpu_seconds = serializers.FloatField()
    unpriced_gpu_seconds = serializers.FloatField()


class CostGroupSerializer(CostSumSerializer):
    key = serializers.CharField(help_text="Selects this group as a filter; for a job, as `reference`.")
    name = serializers.CharField()
    project = serializers.CharField(allow_null=True, help_text="Only a job has it.")
    user = serializers.CharField(allow_null=True, help_text="Only a job has it.")


class OutlookSerializer(serializers.Serializer[Any]):
    expected = Money(help_text="The cost at the period's end, if the last week's pace holds.")
    per_day = Money()


class DayCostSerializer(serializers.Serializer[Any]):
    day = serializers.DateField()
    cost = Money()


class PeriodSerializer(serializers.Serializer[Any]):
    to = Moment()
    currency = serializers.CharField()

    def get_fields(self) -> dict[str, Any]:
        return {"from": Moment(), **super().get_fields()}


class CostReportSerializer(PeriodSerializer):
    by = serializers.CharField()
    total = CostSumSerializer()
    by_meter = serializers.DictField(
        child=Money(), help_text="With `credits` and `corrections`, it adds up to the cost."
    )
    forecast = OutlookSerializer(allow_null=True, help_text="Null unless the period is under way.")
    results = CostGroupSerializer(many=True, help_text="The dearest first.")
    next = serializers.URLField(allow_null=True)
    days = DayCostSerializer(many=True)
    waste = CostGroupSerializer(many=True, help_text="The ten jobs or bookings with the highest `idle_cost`.")


class CostReport(View):
    @extend_schema(summary="Report costs by group", parameters=[ReportQuery], responses=CostReportSerializer)
    def get(self, request: Request) -> Response:
        query = self.read_query(ReportQuery)
        selection, limit, offset = select(self.actor, query), query["limit"], query["offset"]
        report = make_report(selection, query["by"], limit=limit, skip=offset)
        following = replace_query_param(request.build_absolute_uri(), "offset", offset + limit)
        document = {
            "from": selection.start,
            "to": selection.end,
            "currency": settings.GPUYARD_CURRENCY,
            "by": report.by,
            "total": report.total,
            "by_meter": report.by_meter,
            "forecast": report.outlook,
            "results": report.groups,
            "next": following if report.has_more else None,
            "days": [{"day": day, "cost": sum(costs.values(), Decimal(0))} for day, costs in report.days.items()],
            "waste": report.waste,
        }
        return Response(CostReportSerializer(document).data)


class UsageDownload(View):
    @extend_schema(
        summary="Export charges as CSV, JSON or FOCUS 1.2",
        parameters=[ExportQuery],
        responses=FILES,
    )
    def get(self, request: Request) -> StreamingHttpResponse:
        query = self.read_query(ExportQuery)
        file = export(select(self.actor, query), query["format"], by=query.get("by"), month=query.get("month"))
        project = get_project(self.actor, query["project"], costed_projects) if "project" in query else None
        return audited_export(request, self.actor, "usage.exported", file, project, query)
