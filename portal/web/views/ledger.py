"""The rate card, corrections and statements."""

import uuid
from decimal import Decimal
from itertools import groupby
from typing import Any

from django.contrib import messages
from django.db.models import Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone

from billing.models import Kind, Meter, Rate
from billing.months import month_at, month_end
from billing.queries import rates_in_force, visible_charges
from billing.services import withdraw_rate
from billing.statements.closing import CLOSE_AFTER
from billing.statements.queries import get_statement, visible_statements
from portal.idempotency import once
from portal.web import formats
from portal.web.forms.ledger import CorrectionForm, RateForm
from portal.web.pages import page, paginate, posted, refusals_on, render_form
from projects.access import costed_projects, get_project, require_finance, require_user
from projects.actor import Actor
from projects.errors import InUse
from scheduler.costs.entries import correct_costs, set_rate
from scheduler.costs.unpriced import gaps_in_rates
from scheduler.jobs.models import Queue


@page("GET", "POST")
def rates(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.method == "POST":
        require_finance(actor)
    queues = list(Queue.objects.values_list("name", flat=True))
    form = RateForm(posted(request), queues=queues, initial=request.GET.dict())
    if form.is_valid():
        with refusals_on(form):
            messages.success(request, f"The rate for {set_rate(actor=actor, rate=form.rate())} is added.")
            return redirect("rates")
    in_force = sorted(rates_in_force(), key=lambda rate: (rate.meter == Meter.GPU, Meter.values.index(rate.meter)))
    others = Rate.objects.exclude(pk__in=[rate.pk for rate in in_force])
    return render_form(
        request,
        "costs/rates.html",
        form,
        gaps=gaps_in_rates(),
        upcoming=others.filter(effective_from__gt=timezone.now()).order_by("effective_from", "id"),
        in_force=in_force,
        page=paginate(request, others.filter(effective_from__lte=timezone.now()).order_by("-effective_from", "id")),
    )


@page("POST")
def withdraw(request: HttpRequest, actor: Actor, rate_id: int) -> HttpResponse:
    try:
        withdraw_rate(actor=actor, rate=get_object_or_404(Rate, pk=rate_id))
        messages.success(request, "The rate is withdrawn.")
    except InUse as refusal:
        messages.error(request, str(refusal))
    return redirect("rates")


@page("GET", "POST")
def corrections(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.method == "POST":
        require_finance(actor)
    projects = list(costed_projects(actor).values_list("slug", flat=True))
    form = CorrectionForm(posted(request), projects=projects, initial=request.GET.dict() | {"key": uuid.uuid4().hex})
    if form.is_valid():
        with refusals_on(form):
            _correct_once(actor, dict(form.cleaned_data))
            messages.success(request, "The correction is posted.")
            return redirect("corrections")
    lines = visible_charges(actor).filter(kind=Kind.CORRECTION).select_related("project").order_by("-id")
    return render_form(request, "costs/corrections.html", form, page=paginate(request, lines))


@page("GET")
def statements(request: HttpRequest, actor: Actor) -> HttpResponse:
    visible = visible_statements(actor)
    shown = paginate(request, visible.defer("lines").order_by("-period", "team_name", "number"))
    totals = dict(visible.order_by().values_list("period").annotate(Sum("total")))
    months = [(period, totals[period.month], list(own)) for period, own in groupby(shown, key=lambda it: it.period)]
    month = month_at(timezone.now() - CLOSE_AFTER)
    context = {"page": shown, "months": months, "open": month, "closes": month_end(month) + CLOSE_AFTER}
    return render(request, "costs/statements.html", context)


@page("GET")
def statement(request: HttpRequest, actor: Actor, number: int) -> HttpResponse:
    found = get_statement(actor, number)
    lines = groupby(map(_shown, found.lines), key=lambda line: line["section"])
    return render(
        request, "costs/statement.html", {"statement": found, "sections": [(name, list(own)) for name, own in lines]}
    )


def _correct_once(actor: Actor, given: dict[str, Any]) -> None:
    """A double click posts one."""
    key, slug = given.pop("key") or uuid.uuid4().hex, given.pop("project")

    def correct() -> int:
        return correct_costs(actor=actor, project=get_project(actor, slug, costed_projects), **given).pk

    once(require_user(actor), key=key, fingerprint=f"correction {slug} {given}", act=correct)


def _shown(line: dict[str, Any]) -> dict[str, Any]:
    quantity, price = line["quantity"], line["price"]
    return line | {
        "quantity": quantity and f"{Decimal(quantity):,.3f}",
        "price": price and formats.price(Decimal(price)),
        "amount": f"{Decimal(line['amount']):,}",
    }
