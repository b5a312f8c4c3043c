from datetime import date, datetime
from decimal import Decimal
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize
from django.utils import timezone

from billing.days import ONE_DAY
from billing.fleet.report import fleet_report
from billing.models import Hardware, SiteCost
from portal.imports.lists import LISTS, import_list
from portal.web import cost_charts
from portal.web.forms.reports import FleetForm, ImportForm
from portal.web.pages import page, paginate, posted, refusals_on, render_form
from portal.web.views.reports import usual_periods
from projects.access import require_finance
from projects.actor import Actor

_EXAMPLES = {
    "hardware": """\
name,quantity,gpu_model,gpus,cpus,purchase_price,purchased_on,life_months,residual_value,host_watts,watts_per_gpu
training servers,4,H100,8,,250000,2026-01-15,48,25000,1800,450
build server,1,,,128,18000,2026-03-01,60,0,600,
switch,2,,,,22000,2026-01-15,72,0,400,""",
    "rates": """\
meter,gpu_model,queue,preemptible,price,effective_from,effective_until
gpu,H100,,,2.40,,
gpu,H100,,yes,1.20,,
energy,,,,0.28,,""",
}


@page("GET")
def fleet(request: HttpRequest, actor: Actor) -> HttpResponse:
    require_finance(actor)
    form, context = FleetForm(request.GET), dict[str, Any]()
    if form.is_valid():
        given = form.cleaned_data
        report = fleet_report(actor, given["first"], given["last"] + ONE_DAY, given["target"])
        context = {"report": report, "chart": cost_charts.fleet_by_time(report)}
    context |= {"has_hardware": Hardware.objects.exists(), "periods": usual_periods()}
    return render_form(request, "costs/fleet.html", form, **context)


@page("GET")
def hardware(request: HttpRequest, actor: Actor) -> HttpResponse:
    require_finance(actor)
    context = {"page": paginate(request, Hardware.objects.all()), "site_costs": SiteCost.objects.all()[:12]}
    return render(request, "costs/hardware.html", context)


@page("GET", "POST")
def import_page(request: HttpRequest, actor: Actor, kind: str) -> HttpResponse:
    require_finance(actor)
    form = ImportForm(posted(request), request.FILES or None)
    context: dict[str, Any] = {"kind": kind, "example": _EXAMPLES[kind]}
    if form.is_valid():
        with refusals_on(form, otherwise="file"):
            data, apply = form.cleaned_data["data"], "apply" in request.POST
            preview = import_list(actor=actor, kind=kind, data=data, answers=form.answers, apply=apply)
            if preview.applied:
                messages.success(
                    request, f"Imported {preview.changes:,} new or changed row{pluralize(preview.changes)}."
                )
                return redirect("hardware" if kind == "hardware" else "rates")
            used = [name for name in LISTS[kind][0] if any(it.values[name] not in (None, "") for it in preview.entries)]
            rows = [(entry, [_plainly(entry.values[name]) for name in used]) for entry in preview.entries]
            context |= {"preview": preview, "rows": rows, "headings": used}
    return render_form(request, "costs/import.html", form, **context)


def _plainly(value: object) -> str:
    """So that it cannot be misread in turn: months by name, and thousands set off by spaces."""
    match value:
        case datetime():
            return f"{timezone.localtime(value):%d %b %Y %H:%M %Z}"
        case date():
            return f"{value:%d %b %Y}"
        case Decimal():
            return f"{value.normalize():,f}".replace(",", "\N{NARROW NO-BREAK SPACE}")
        case bool():
            return "yes" if value else "no"
    return "" if value is None else str(value)
