"""Rates, corrections and statements."""

from typing import Any

from django.conf import settings
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from billing.models import Charge, Kind, Meter, Rate, Statement
from billing.queries import rates_in_force, visible_charges
from billing.services import withdraw_rate
from billing.statements.lines import SECTIONS
from billing.statements.queries import get_statement, visible_statements
from portal.api.base import View
from portal.api.fields import Moment, Money
from projects.access import costed_projects, get_project, require_finance, require_user
from scheduler.costs.entries import correct_costs, set_rate


class Month(serializers.DateField):
    def __init__(self, **options: Any) -> None:
        super().__init__(format="%Y-%m", input_formats=["%Y-%m"], **options)


class NewRateSerializer(serializers.Serializer[Any]):
    meter = serializers.ChoiceField(Meter.choices)
    gpu_model = serializers.CharField(default="", allow_blank=True, help_text="Whole words of the name, such as A100.")
    queue = serializers.CharField(default="", allow_blank=True)
    preemptible = serializers.BooleanField(default=None, allow_null=True, help_text="Null is for both kinds of job.")
    cluster = serializers.CharField(default="", allow_blank=True, help_text="It then wins there over rates for all.")
    per_hour = serializers.DecimalField(max_digits=14, decimal_places=6, help_text="Or of a GiB of egress, or a kWh.")
    effective_from = Moment(default=timezone.now)
    effective_until = Moment(default=None, allow_null=True)


class RateSerializer(serializers.ModelSerializer[Rate]):
    unit = serializers.CharField(help_text="What `per_hour` is the price of.")
    currency = serializers.SerializerMethodField()

    class Meta:
        model = Rate
        fields = read_only_fields = [
            *("id", "meter", "gpu_model", "queue", "preemptible", "per_hour", "unit", "currency"),
            *("effective_from", "effective_until", "cluster"),
        ]

    def get_currency(self, rate: Rate) -> str:
        return settings.GPUYARD_CURRENCY


class RateQuery(serializers.Serializer[Any]):
    all = serializers.BooleanField(default=False, help_text="Also earlier rates, and those yet to take effect.")


class NewCorrectionSerializer(serializers.Serializer[Any]):
    project = serializers.CharField()
    amount = Money(help_text="Below zero to give money back.")
    reason = serializers.CharField()
    job = serializers.IntegerField(required=False, min_value=1, help_text="An ended job that it concerns.")
    month = Month(required=False, help_text="The month that it concerns, such as 2026-03. The present one by default.")


class CorrectionSerializer(serializers.ModelSerializer[Charge]):
    project = serializers.CharField(source="project.slug")
    billed_in = Month(source="month", help_text="The month whose statement shows it.")

    class Meta:
        model = Charge
        fields = read_only_fields = [
            *("id", "project", "reference", "amount", "currency", "reason", "billed_in", "posted_at")
        ]


class ProjectQuery(serializers.Serializer[Any]):
    project = serializers.CharField(required=False)


class StatementQuery(ProjectQuery):
    month = Month(required=False, help_text="Such as 2026-03.")


class StatementLineSerializer(serializers.Serializer[Any]):
    section = serializers.ChoiceField(SECTIONS)
    description = serializers.CharField()
    detail = serializers.CharField()
    meter = serializers.CharField()
    quantity = serializers.CharField(allow_null=True)
    unit = serializers.CharField()
    price = serializers.CharField(allow_null=True)
    amount = serializers.CharField()


class StatementSerializer(serializers.ModelSerializer[Statement]):
    month = Month(source="period.month")
    starts_at = Moment(source="period.starts_at")
    ends_at = Moment(source="period.ends_at")
    time_zone = serializers.CharField(source="period.time_zone")
    project = serializers.CharField(source="project.slug")
    team = serializers.CharField(source="team.slug", allow_null=True)
    lines = StatementLineSerializer(many=True)

    class Meta:
        model = Statement
        fields = read_only_fields = [
            *("number", "month", "starts_at", "ends_at", "time_zone", "project", "project_name", "team", "team_name"),
            *("total", "currency", "issued_at", "lines"),
        ]


class Rates(View):
    @extend_schema(summary="List the rates in force", parameters=[RateQuery], responses=RateSerializer(many=True))
    def get(self, request: Request) -> Response:
        require_user(self.actor)
        rates = Rate.objects.all()
        if not self.read_query(RateQuery)["all"]:
            rates = rates.filter(pk__in=[rate.pk for rate in rates_in_force()])
        return self.page(rates, RateSerializer)

    @extend_schema(summary="Add a rate", request=NewRateSerializer, responses={201: RateSerializer})
    def post(self, request: Request) -> Response:
        require_finance(self.actor)
        rate = set_rate(actor=self.actor, rate=Rate(**self.read(NewRateSerializer)))
        return Response(RateSerializer(rate).data, status=201)


class OneRate(View):
    @extend_schema(summary="Withdraw a rate that is yet to take effect", responses={204: None})
    def delete(self, request: Request, id: int) -> Response:
        withdraw_rate(actor=self.actor, rate=self.one(Rate.objects.all(), id))
        return Response(status=204)


class Corrections(View):
    @extend_schema(summary="List corrections", parameters=[ProjectQuery], responses=CorrectionSerializer(many=True))
    def get(self, request: Request) -> Response:
        lines = visible_charges(self.actor).filter(kind=Kind.CORRECTION).select_related("project")
        if slug := self.read_query(ProjectQuery).get("project"):
            lines = lines.filter(project=get_project(self.actor, slug, costed_projects))
        return self.page(lines, CorrectionSerializer)

    @extend_schema(summary="Post a correction", request=NewCorrectionSerializer, responses={201: CorrectionSerializer})
    def post(self, request: Request) -> Response:
        require_finance(self.actor)
        given = self.read(NewCorrectionSerializer)
        line = correct_costs(
            actor=self.actor, project=get_project(self.actor, given.pop("project"), costed_projects), **given
        )
        return Response(CorrectionSerializer(line).data, status=201)


class Statements(View):
    ordering = "-number"

    @extend_schema(summary="List statements", parameters=[StatementQuery], responses=StatementSerializer(many=True))
    def get(self, request: Request) -> Response:
        query, statements = self.read_query(StatementQuery), visible_statements(self.actor)
        if "project" in query:
            statements = statements.filter(project=get_project(self.actor, query["project"], costed_projects))
        if "month" in query:
            statements = statements.filter(period=query["month"])
        return self.page(statements, StatementSerializer)


class OneStatement(View):
    @extend_schema(summary="Show a statement", responses=StatementSerializer)
    def get(self, request: Request, number: int) -> Response:
        return Response(StatementSerializer(get_statement(self.actor, number)).data)
