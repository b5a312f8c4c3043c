"""Members ask for more budget or quota, and whoever could change that limit answers."""

from datetime import datetime
from decimal import Decimal

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from billing.months import month_at, month_end
from projects.access import Right, require, require_user
from projects.actor import Actor
from projects.audit import record
from projects.errors import Forbidden, Invalid, Refusal, validate
from projects.events import publish
from projects.models import Project, User
from projects.notices.services import notify
from projects.services.records import save_setting
from scheduler import nudges
from scheduler.budgets.alerts import note_change
from scheduler.budgets.models import Budget, Level, LimitRequest, Period
from scheduler.budgets.periods import period_of
from scheduler.budgets.queries import keepers_of, may_decide
from scheduler.sharing.models import Quota, QuotaResource

MAX_OPEN_PER_USER = 20
_PAGE = "/costs/requests/"
State = LimitRequest.State


class AlreadyAsked(Refusal):
    code = "already_asked"


class AlreadyDecided(Refusal):
    code = "already_decided"


@transaction.atomic
def ask_for_more(
    *, actor: Actor, project: Project, limit: Budget | Quota, more: Decimal, reason: str, lasting: bool = False
) -> LimitRequest:
    user = require_user(actor)
    require(actor, Right.SUBMIT, project)
    _require_over(limit, project)
    request = LimitRequest(project=project, limit_name=str(limit), more=more, reason=reason.strip(), asked_by=user)
    if isinstance(limit, Budget):
        request.budget, request.unit = limit, settings.GPUYARD_CURRENCY
        request.lasting = lasting or limit.period == Period.ONCE
    else:
        request.quota, request.unit, request.lasting = limit, limit.get_resource_display(), lasting
    _check_amount(request, more, "more")
    validate(request)
    User.objects.filter(pk=user.pk).select_for_update(no_key=True).get()  # A double click asks once.
    own = LimitRequest.objects.filter(asked_by=user, state=State.OPEN)
    if earlier := own.filter(budget=request.budget, quota=request.quota).first():
        raise AlreadyAsked(f"Your request {earlier.pk} for this is still open. Withdraw it to ask anew.")
    if own.count() >= MAX_OPEN_PER_USER:
        raise AlreadyAsked(f"You have {MAX_OPEN_PER_USER} open requests. Withdraw one first.")
    request.save()
    _record(actor, "request.made", "budget.requested", request)
    title = f"{user} asks for {amount_in_words(request, more)} more in the {request.limit_name}"
    notify(keepers_of(request.budget), title, request.reason, _PAGE)
    return request


@transaction.atomic
def approve_request(
    *, actor: Actor, request: LimitRequest, more: Decimal | None = None, answer: str = ""
) -> LimitRequest:
    """`more` is for granting another amount than was asked for."""
    request = _locked_for_answer(actor, request)
    request.granted = request.more if more is None else more
    _check_amount(request, request.granted, "more")
    if request.budget:
        _raise_budget(actor, request.budget, request.granted, lasting=request.lasting)
    elif request.quota:
        _raise_quota(actor, request.quota, request.granted, lasting=request.lasting)
    else:
        raise AlreadyDecided(f"The {request.limit_name} has been removed. Decline the request.")
    return _close(actor, request, State.APPROVED, answer)


@transaction.atomic
def decline_request(*, actor: Actor, request: LimitRequest, answer: str = "") -> LimitRequest:
    return _close(actor, _locked_for_answer(actor, request), State.DECLINED, answer)


@transaction.atomic
def withdraw_request(*, actor: Actor, request: LimitRequest) -> LimitRequest:
    if require_user(actor).pk != request.asked_by_id:
        raise Forbidden(f"Only {request.asked_by} can withdraw this request.")
    return _close(actor, _locked(request), State.WITHDRAWN, "")


def amount_in_words(request: LimitRequest, amount: Decimal) -> str:
    return f"{amount.normalize():,f} {request.unit}"


def _require_over(limit: Budget | Quota, project: Project) -> None:
    job = limit.job if isinstance(limit, Budget) else None
    its_own = project.pk in (limit.project_id, job and job.project_id)
    if not its_own and not (limit.team_id and limit.team_id == project.team_id):
        raise Invalid(f"The {limit} does not apply to {project}.", field="project")


def _check_amount(request: LimitRequest, amount: Decimal, field: str) -> None:
    if amount <= 0:
        raise Invalid("Give an amount above zero.", field=field)
    if request.quota and request.quota.resource == QuotaResource.JOBS and amount % 1:
        raise Invalid("Give a whole number of jobs.", field=field)
    if request.quota and (amount >= 10**9 or amount % Decimal("0.001")):
        raise Invalid("A quota is below a billion, with at most three decimals.", field=field)


def _locked(request: LimitRequest) -> LimitRequest:
    # The budget comes first, as in `delete_budget`.
    budget = Budget.objects.filter(pk=request.budget_id or 0).select_for_update(no_key=True).first()
    request = LimitRequest.objects.select_for_update(no_key=True).get(pk=request.pk)
    if request.state != State.OPEN:
        raise AlreadyDecided(f"This request has already been {request.state}.")
    request.budget = budget
    return request


def _locked_for_answer(actor: Actor, request: LimitRequest) -> LimitRequest:
    request = _locked(request)
    if not may_decide(actor, request):
        setter = Level(request.budget.level).label if request.budget else "an operator"
        raise Forbidden(f"The {request.limit_name} was set by {setter}, so the answer must come from there.")
    return request


def _raise_budget(actor: Actor, budget: Budget, more: Decimal, *, lasting: bool) -> None:
    now = timezone.now()
    if lasting or budget.period == Period.ONCE:
        budget.amount += more
    else:
        budget.top_up, budget.top_up_until = budget.amount_at(now) - budget.amount + more, period_of(budget, now)[1]
    try:
        validate(budget)
    except Invalid:
        raise Invalid("No budget can be that large.", field="more") from None
    budget.save()
    note_change(actor, "budget.raised", budget)


def _raise_quota(actor: Actor, quota: Quota, more: Decimal, *, lasting: bool) -> None:
    """Grants add up, so this is one more. It raises the ceiling, or where there is none the guarantee."""
    kind = {name: getattr(quota, name) for name in ("team", "project", "resource", "gpu_model", "mig_profile")}
    more = more.quantize(Decimal("0.001"))
    amounts = {"guarantee": more} if quota.ceiling is None else {"ceiling": more}
    ends_at: datetime | None = None if lasting else month_end(month_at(timezone.now()))
    save_setting(actor=actor, item=Quota(**kind, **amounts, ends_at=ends_at), changed=[*amounts, "ends_at"])
    nudges.ask_for_tick()


def _close(actor: Actor, request: LimitRequest, state: str, answer: str) -> LimitRequest:
    request.state, request.answer = state, answer.strip()
    request.decided_by, request.decided_at = actor.name, timezone.now()
    validate(request)
    request.save()
    _record(actor, f"request.{state}", "budget.request_decided", request)
    if state != State.WITHDRAWN:
        amount = amount_in_words(request, request.granted or request.more)
        title = f"{actor.name} {state} {amount} more in the {request.limit_name}"
        notify([request.asked_by], title, request.answer, _PAGE)
    return request


def _record(actor: Actor, action: str, event: str, request: LimitRequest) -> None:
    amounts = {
        name: amount and f"{amount.normalize():f}"
        for name, amount in (("more", request.more), ("granted", request.granted))
    }
    record(actor, action, target=request, project=request.project, limit=request.limit_name, **amounts)
    facts = ("id", "budget_id", "quota_id", "limit_name", "unit", "lasting", "reason", "state", "answer", "decided_by")
    data = {name.removesuffix("_id").removesuffix("_name"): getattr(request, name) for name in facts}
    people = {"project": request.project.slug, "asked_by": request.asked_by.username}
    publish(event, data | people | amounts, project=request.project)
