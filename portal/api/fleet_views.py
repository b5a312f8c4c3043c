"""The hardware list, the site's costs, the fleet report, and importing lists. They are all for operators."""

from dataclasses import asdict
from typing import Any

from django.conf import settings
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing.days import ONE_DAY, day_of, start_of
from billing.fleet.report import DEFAULT_TARGET_PERCENT, fleet_report
from billing.models import Hardware, SiteCost
from billing.reports.selecting import select
from portal.api.base import View
from portal.api.fields import Money, PeriodQuery
from portal.api.report_views import PeriodSerializer
from portal.imports.hardware import COLUMNS
from portal.imports.lists import import_list
from portal.imports.preview import Preview
from portal.imports.sheet import ANSWERS
from projects.access import require_finance
from projects.errors import Invalid, Refusal
from projects.services.records import delete_setting, save_setting


class Ambiguous(Refusal):
    code = "ambiguous"
    status = 400


class HardwareSerializer(serializers.ModelSerializer[Hardware]):
    class Meta:
        model = Hardware
        fields = ["id", *COLUMNS]
        extra_kwargs: dict[str, Any] = {"name": {"validators": []}}  # The service checks that it is free.


class SiteCostSerializer(serializers.ModelSerializer[SiteCost]):
    class Meta:
        model = SiteCost
        fields = ["id", "effective_from", "tariff", "pue", "overhead_per_month"]


class FleetQuery(PeriodQuery):
    project = None  # type: ignore[assignment]
    target = serializers.IntegerField(
        min_value=1, max_value=100, default=DEFAULT_TARGET_PERCENT, help_text="The utilisation to aim at, in percent."
    )


class FleetFiguresSerializer(serializers.Serializer[Any]):
    total = Money(help_text="Amortisation + power + overhead, and also used + held_idle + unallocated.")
    amortisation = Money()
    power = Money()
    overhead = Money()
    used = Money(help_text="It includes held time that is not known to have been busy or idle.")
    held_idle = Money()
    unallocated = Money()
    recovered = Money(help_text="What real jobs were charged, after credits and corrections.")
    measured_kwh = serializers.FloatField()
    estimated_kwh = serializers.FloatField()


class FleetKindSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    figures = FleetFiguresSerializer()
    utilisation = serializers.FloatField(source="figures.utilisation", allow_null=True)
    break_even = Money(allow_null=True, help_text="What a held hour must bring in at the target, over all meters.")
    suggested_rate = Money(allow_null=True, help_text="That, less what the other meters bring in.")
    present_rate = Money(allow_null=True)


class FleetReportSerializer(PeriodSerializer):
    target = serializers.IntegerField()
    fleet = FleetFiguresSerializer()
    kinds = FleetKindSerializer(many=True)
    caveats = serializers.ListField(child=serializers.CharField())


class ImportQuery(serializers.Serializer[Any]):
    preview = serializers.BooleanField(default=False, help_text="Say what would change, and change nothing.")
    decimal_mark = serializers.ChoiceField(ANSWERS["decimal_mark"], required=False)
    date_order = serializers.ChoiceField(ANSWERS["date_order"], required=False)
    life_unit = serializers.ChoiceField(ANSWERS["life_unit"], required=False)


class ImportRowSerializer(serializers.Serializer[Any]):
    line = serializers.IntegerField()
    change = serializers.CharField(help_text="new, changed or same.")
    values = serializers.DictField(child=serializers.CharField(allow_null=True))


class ImportSerializer(serializers.Serializer[Any]):
    applied = serializers.BooleanField()
    rows = ImportRowSerializer(many=True, source="entries")
    ignored_columns = serializers.ListField(child=serializers.CharField(), source="sheet.ignored_columns")


class FleetReport(View):
    @extend_schema(summary="Report the fleet's true cost", parameters=[FleetQuery], responses=FleetReportSerializer)
    def get(self, request: Request) -> Response:
        query = self.read_query(FleetQuery)
        period = select(self.actor, query)
        end_day = day_of(period.end) + ONE_DAY * (start_of(day_of(period.end)) < period.end)
        report = fleet_report(self.actor, day_of(period.start), end_day, query["target"])
        document = {"from": report.start, "to": report.end, "currency": settings.GPUYARD_CURRENCY}
        document |= {"target": query["target"], "fleet": report.whole, "kinds": report.kinds, "caveats": report.caveats}
        return Response(FleetReportSerializer(document).data)


class _Records(View):
    serializer: Any  # a ModelSerializer

    def listed(self) -> Response:
        require_finance(self.actor)
        return self.page(self.serializer.Meta.model.objects.all(), self.serializer)

    def added(self) -> Response:
        require_finance(self.actor)
        given = self.read(self.serializer)
        item = self.serializer.Meta.model(**given)
        save_setting(actor=self.actor, item=item, changed=list(given))
        return Response(self.serializer(item).data, status=201)

    def deleted(self, id: int) -> Response:
        require_finance(self.actor)
        delete_setting(actor=self.actor, item=self.one(self.serializer.Meta.model.objects.all(), id))
        return Response(status=204)


class HardwareList(_Records):
    serializer = HardwareSerializer

    @extend_schema(summary="List the hardware", responses=HardwareSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.listed()

    @extend_schema(summary="Add hardware", request=HardwareSerializer, responses={201: HardwareSerializer})
    def post(self, request: Request) -> Response:
        return self.added()


class OneHardwareItem(_Records):
    serializer = HardwareSerializer

    @extend_schema(summary="Change hardware", request=HardwareSerializer, responses=HardwareSerializer)
    def patch(self, request: Request, id: int) -> Response:
        require_finance(self.actor)
        item = self.one(Hardware.objects.all(), id)
        save_setting(actor=self.actor, item=item, changed=self.apply(HardwareSerializer, item))
        return Response(HardwareSerializer(item).data)

    @extend_schema(summary="Delete hardware, also from past reports", responses={204: None})
    def delete(self, request: Request, id: int) -> Response:
        return self.deleted(id)


class SiteCosts(_Records):
    serializer = SiteCostSerializer

    @extend_schema(summary="List the site's costs", responses=SiteCostSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.listed()

    @extend_schema(
        summary="Set the site's costs from a day on", request=SiteCostSerializer, responses={201: SiteCostSerializer}
    )
    def post(self, request: Request) -> Response:
        return self.added()


class OneSiteCost(_Records):
    serializer = SiteCostSerializer

    @extend_schema(summary="Delete site costs", responses={204: None})
    def delete(self, request: Request, id: int) -> Response:
        return self.deleted(id)


class ListImport(View):
    @extend_schema(
        summary="Import a list from CSV: all of it, or none",
        parameters=[ImportQuery],
        request={"text/csv": OpenApiTypes.BINARY},
        responses=ImportSerializer,
    )
    def post(self, request: Request, kind: str) -> Response:
        answers = self.read_query(ImportQuery)
        apply = not answers.pop("preview")
        preview = import_list(actor=self.actor, kind=kind, data=request.body, answers=answers, apply=apply)
        _refuse_unless_whole(preview)
        return Response(ImportSerializer(preview).data)


def _refuse_unless_whole(preview: Preview) -> None:
    if errors := preview.sheet.errors:
        raise Invalid.of((f"line {line}", cause) for line, cause in errors)
    if questions := list(preview.sheet.questions.values()):
        asked = [
            f"Line {it.line}: {it.column} is {it.text}. Give {it.name}: "
            + ", or ".join(f"{answer} for {meaning}" for answer, meaning in it.options.items())
            + "."
            for it in questions
        ]
        raise Ambiguous("\n".join(asked), questions=list(map(asdict, questions)))
