from decimal import Decimal
from typing import Any

from django.conf import settings
from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from portal.api.fields import Money, Seconds
from portal.api.job_serializers import JobSerializer
from portal.api.job_views import JobView
from projects.access import costed_projects, costed_teams, get_project, get_team, require_user
from projects.errors import Invalid, NotFound, quoted
from projects.queries import only_project
from scheduler.budgets import requests
from scheduler.budgets.alerts import expected_spends
from scheduler.budgets.balances import Balance, balance_of, balances, budgets_over
from scheduler.budgets.models import Budget, Level, LimitRequest, Period
from scheduler.budgets.queries import Owner, budget_of, project_of, visible_budgets, visible_requests
from scheduler.control.budgets import MAX_THRESHOLDS, delete_budget, set_budget
from scheduler.control.extending import extend_job
from scheduler.jobs.models import Job
from scheduler.jobs.queries import get_job
from scheduler.sharing.queries import visible_quotas

_PERIODS = {"monthly": "month", "quarterly": "quarter", "one-off": "once", "one_off": "once"}


class PeriodField(serializers.ChoiceField):
    def to_internal_value(self, data: Any) -> str:
        word = str(data).strip().lower()
        if (period := _PERIODS.get(word, word)) not in Period.values:
            raise serializers.ValidationError(f"{quoted(data)} is not a period. Choose from month, quarter and once.")
        return period


class BudgetTermsSerializer(serializers.Serializer[Any]):
    amount = Money(error_messages={"invalid": "Give an amount with no currency, such as 5000 or 12.50."})
    period = PeriodField(Period.choices, required=False, help_text="At first month, and for a job once.")
    hard = serializers.BooleanField(required=False, help_text="At first false: it only warns.")
    warn_at = serializers.ListField(
        child=serializers.IntegerField(), required=False, max_length=MAX_THRESHOLDS, help_text="Percentages."
    )


class BudgetSerializer(BudgetTermsSerializer):
    id = serializers.IntegerField()
    team = serializers.CharField(allow_null=True)
    project = serializers.CharField(allow_null=True, help_text="Also set on a job's budget.")
    job = serializers.IntegerField(allow_null=True)
    currency = serializers.CharField()
    top_up = Money(help_text="Granted on top of the amount, for this period only.")
    period_start = serializers.DateTimeField()
    period_end = serializers.DateTimeField(allow_null=True)
    spent = Money()
    held = serializers.DecimalField(None, 10, help_text="What started jobs and reservations may still cost.")
    available = Money(help_text="Neither spent nor held.")
    forecast = serializers.DecimalField(None, 10, allow_null=True, help_text="Spent by the period's end.")
    set_by = serializers.CharField()
    level = serializers.ChoiceField([it.name.lower() for it in Level], help_text="The lowest that may change it.")


class BudgetQuery(serializers.Serializer[Any]):
    project = serializers.CharField(required=False, help_text="Its own and its team's.")


class Budgets(View):
    ordering = "id"

    @extend_schema(summary="List budgets", parameters=[BudgetQuery], responses=BudgetSerializer(many=True))
    def get(self, request: Request) -> Response:
        budgets = visible_budgets(self.actor).filter(job__ended_at=None)
        if slug := self.read_query(BudgetQuery).get("project"):
            budgets = budgets.filter(
                pk__in=budgets_over([get_project(self.actor, slug, costed_projects).pk]).values("pk")
            )
        return self.get_paginated_response(_all_shown(balances(self.paginate_queryset(budgets) or ())))


class _OneBudget(View):
    def owner(self) -> Owner:
        raise NotImplementedError

    def get(self, request: Request, **_: Any) -> Response:
        require_user(self.actor)
        if (budget := budget_of(self.owner()).first()) is None:
            raise NotFound("It has no budget.")
        return Response(_shown(balance_of(budget)))

    def put(self, request: Request, **_: Any) -> Response:
        budget = set_budget(actor=self.actor, owner=self.owner(), **self.read(BudgetTermsSerializer))
        return Response(_shown(balance_of(budget)))

    def delete(self, request: Request, **_: Any) -> Response:
        delete_budget(actor=self.actor, owner=self.owner())
        return Response(status=204)


def _described(whose: str) -> Any:
    return extend_schema_view(
        get=extend_schema(summary=f"Show a {whose} budget", responses=BudgetSerializer),
        put=extend_schema(summary=f"Set a {whose} budget", request=BudgetTermsSerializer, responses=BudgetSerializer),
        delete=extend_schema(summary=f"Remove a {whose} budget", responses={204: None}),
    )


@_described("team's")
class TeamBudget(_OneBudget):
    def owner(self) -> Owner:
        return get_team(self.actor, self.kwargs["slug"], costed_teams)


@_described("project's")
class ProjectBudget(_OneBudget):
    def owner(self) -> Owner:
        return get_project(self.actor, self.kwargs["slug"], costed_projects)


@_described("job's")
class JobBudget(_OneBudget):
    def owner(self) -> Owner:
        if self.actor.keeps_books:
            return self.one(Job.objects.all(), self.kwargs["id"])
        return get_job(self.actor, self.kwargs["id"])


class ExtensionSerializer(serializers.Serializer[Any]):
    by = Seconds(help_text="Seconds, or a duration such as 2h.")


class JobExtend(JobView):
    @extend_schema(summary="Give a running job more time", request=ExtensionSerializer, responses=JobSerializer)
    def post(self, request: Request, id: int) -> Response:
        extend_job(actor=self.actor, job=get_job(self.actor, id), more_s=self.read(ExtensionSerializer)["by"])
        return self.show(id)


class AskSerializer(serializers.Serializer[Any]):
    project = serializers.CharField(required=False, help_text="For a team's limit, if you have several projects.")
    budget = serializers.IntegerField(required=False, help_text="Its id. With no quota either, the project's own.")
    quota = serializers.IntegerField(required=False, help_text="The id of a grant of the resource.")
    more = Money(help_text="In the currency, or in the quota's unit.")
    lasting = serializers.BooleanField(default=False, help_text="Otherwise it lapses with this month or quarter.")
    reason = serializers.CharField(max_length=1000)


class AnswerSerializer(serializers.Serializer[Any]):
    answer = serializers.CharField(default="", allow_blank=True, max_length=1000)


class ApprovalSerializer(AnswerSerializer):
    more = Money(required=False, help_text="To grant another amount than was asked for.")


class LimitRequestSerializer(serializers.ModelSerializer[LimitRequest]):
    project = serializers.CharField(source="project.slug")
    limit = serializers.CharField(source="limit_name")
    asked_by = serializers.CharField(source="asked_by.username")

    class Meta:
        model = LimitRequest
        fields = [
            *("id", "project", "budget", "quota", "limit", "more", "unit", "lasting", "reason", "asked_by"),
            *("asked_at", "state", "granted", "answer", "decided_by", "decided_at"),
        ]
        read_only_fields = fields


class RequestQuery(serializers.Serializer[Any]):
    state = serializers.ChoiceField(LimitRequest.State.choices, required=False)


class LimitRequests(View):
    @extend_schema(summary="List requests", parameters=[RequestQuery], responses=LimitRequestSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(visible_requests(self.actor).filter(**self.read_query(RequestQuery)), LimitRequestSerializer)

    @extend_schema(
        summary="Ask for more budget or quota", request=AskSerializer, responses={201: LimitRequestSerializer}
    )
    def post(self, request: Request) -> Response:
        require_user(self.actor)
        given = self.read(AskSerializer)
        if "budget" in given and "quota" in given:
            raise Invalid("Name either a budget or a quota.")
        project = get_project(self.actor, given.pop("project")) if "project" in given else None
        limit: Any
        if "quota" in given:
            limit = self.one(visible_quotas(self.actor), given.pop("quota"))
            project = project or limit.project
        elif "budget" in given:
            limit = self.one(visible_budgets(self.actor), given.pop("budget"))
            project = project or project_of(limit.owner)
        else:
            project = project or only_project(self.actor)
            if (limit := budgets_over([project.pk]).order_by("project").first()) is None:
                raise Invalid(f"{project} has no budget, so nothing limits its spending.", field="budget")
        made = requests.ask_for_more(
            actor=self.actor, project=project or only_project(self.actor), limit=limit, **given
        )
        return Response(LimitRequestSerializer(made).data, status=201)


class RequestApproval(View):
    @extend_schema(summary="Approve a request", request=ApprovalSerializer, responses=LimitRequestSerializer)
    def post(self, request: Request, id: int) -> Response:
        asked = self.one(visible_requests(self.actor), id)
        answered = requests.approve_request(actor=self.actor, request=asked, **self.read(ApprovalSerializer))
        return Response(LimitRequestSerializer(answered).data)


class RequestDecline(View):
    @extend_schema(summary="Decline a request", request=AnswerSerializer, responses=LimitRequestSerializer)
    def post(self, request: Request, id: int) -> Response:
        asked = self.one(visible_requests(self.actor), id)
        answered = requests.decline_request(actor=self.actor, request=asked, **self.read(AnswerSerializer))
        return Response(LimitRequestSerializer(answered).data)


class RequestWithdrawal(View):
    @extend_schema(summary="Withdraw your request", request=None, responses=LimitRequestSerializer)
    def post(self, request: Request, id: int) -> Response:
        asked = self.one(visible_requests(self.actor), id)
        return Response(LimitRequestSerializer(requests.withdraw_request(actor=self.actor, request=asked)).data)


def _shown(balance: Balance) -> dict[str, Any]:
    return _all_shown([balance])[0]


def _all_shown(found: list[Balance]) -> list[dict[str, Any]]:
    return list(map(_with_forecast, found, expected_spends(found, timezone.now())))


def _with_forecast(balance: Balance, forecast: Decimal | None) -> dict[str, Any]:
    budget: Budget = balance.budget
    own = ("id", "team", "amount", "period", "hard", "warn_at", "set_by")
    facts = {name: getattr(budget, name) for name in own} | {
        "project": project_of(budget.owner),
        "job": budget.job_id,
        "currency": settings.GPUYARD_CURRENCY,
        "top_up": balance.amount - budget.amount,
        "period_start": balance.start,
        "period_end": balance.renews_at,
        "spent": balance.spent,
        "held": balance.held,
        "available": balance.available,
        "forecast": forecast,
        "level": Level(budget.level).name.lower(),
    }
    return dict(BudgetSerializer(facts).data)
