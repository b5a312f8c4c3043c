from collections.abc import Mapping
from datetime import date
from typing import Any
from urllib.parse import urlencode

from django.db.models import Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from billing.days import ONE_DAY
from billing.models import Kind, Meter
from billing.months import next_month
from billing.queries import visible_charges
from billing.reports.report import Group, Report, make_report
from billing.reports.selecting import select
from portal.web import cost_charts, formats
from portal.web.forms.reports import FILTERS, ReportForm
from portal.web.pages import PAGE_ROWS, page, paginate, refusals_on, render_form
from projects.actor import Actor
from projects.errors import NotFound, quoted
from scheduler.jobs.queries import visible_jobs

_TITLES = {"team": "Team", "project": "Project", "user": "User", "gpu_model": "GPU model", "scenario": "Scenario"}
_TITLES |= {"job": "Job"}


@page("GET")
def report(request: HttpRequest, actor: Actor) -> HttpResponse:
    form, context = ReportForm(request.GET), dict[str, Any]()
    if form.is_valid():
        asked = request.GET.get("page", "")
        number = max(int(asked), 1) if asked.isdecimal() and len(asked) < 8 else 1
        with refusals_on(form):
            selection, skip = select(actor, form.query), (number - 1) * PAGE_ROWS
            found = make_report(selection, form.cleaned_data["by"], limit=PAGE_ROWS, skip=skip)
            context = {"page_number": number, **_shown(request, form, found)}
    return render_form(request, "costs/report.html", form, periods=usual_periods(), **context)


@page("GET")
def lines(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Every line of one job, booking or volume, whenever it was used."""
    reference = request.GET.get("reference", "").replace("\0", "")
    context: dict[str, Any] = {"reference": reference}
    if reference:
        charges = visible_charges(actor).filter(reference=reference)
        kind, _, number = reference.partition(":")
        is_job = kind == "job" and number.isdecimal() and len(number) < 20
        job = visible_jobs(actor).filter(pk=number).first() if is_job else None
        shown = paginate(request, charges.select_related("project", "user").order_by("started_at", "id"))
        if not (job or shown):
            raise NotFound(f"There are no charges for {quoted(reference)} that you can see.")
        sums = charges.values("kind", "meter", "sku").order_by("-kind", "meter", "sku")
        parts = list(sums.annotate(quantity=Sum("quantity"), amount=Sum("amount")))
        context |= {
            "job": job,
            "page": shown,
            "rows": [{"line": line, **_in_words(vars(line))} for line in shown],
            "parts": [part | _in_words(part) for part in parts],
            "total": sum(part["amount"] for part in parts),
            "download": _download({"reference": reference, "from": "1970-01-02", "to": "8999-01-01"}),
        }
    return render(request, "costs/lines.html", context)


def usual_periods() -> list[tuple[str, str, str]]:
    """The name, first day and last day of each."""
    month = timezone.localdate().replace(day=1)
    quarter = month.replace(month=month.month - (month.month - 1) % 3)
    periods = {
        "This month": (month, next_month(month)),
        "Last month": ((month - ONE_DAY).replace(day=1), month),
        "This quarter": (quarter, next_month(next_month(next_month(quarter)))),
        "This year": (date(month.year, 1, 1), date(month.year + 1, 1, 1)),
    }
    return [(name, start.isoformat(), (end - ONE_DAY).isoformat()) for name, (start, end) in periods.items()]


def _shown(request: HttpRequest, form: ReportForm, report: Report) -> dict[str, Any]:
    def address(**changes: str) -> str:
        query = request.GET.dict() | {"page": ""} | changes
        return f"{request.path}?{urlencode({name: value for name, value in query.items() if value})}"

    def row(group: Group, by: str) -> dict[str, Any]:
        closer = "job" if by in ("project", "user") or form.cleaned_data["project"] else "project"
        lines_url = f"{reverse('charge-lines')}?{urlencode({'reference': group.key})}"
        share = min(max(float(group.cost / report.total.cost), 0), 1) if report.total.cost > 0 else 0
        url = lines_url if by == "job" else address(**{by: group.key, "by": closer})
        return {"group": group, "url": url, "width": formats.percent(share)}

    total, query = report.total, form.query
    period = {"from": form.cleaned_data["first"], "to": form.cleaned_data["last"] + ONE_DAY}
    return {
        "report": report,
        "by_title": _TITLES[report.by],
        "groupings": [(title, address(by=by), by == report.by) for by, title in _TITLES.items()],
        "filters": [(_TITLES[name], query[name], address(**{name: ""})) for name in FILTERS if name in query],
        "rows": [row(group, report.by) for group in report.groups],
        "waste": [row(group, "job") for group in report.waste],
        "parts": [(_part_name(part), cost) for part, cost in report.by_meter.items() if cost],
        "busy_share": float(total.busy_gpu_seconds / total.gpu_seconds) if total.gpu_seconds else None,
        "cost_chart": cost_charts.cost_by_time(report),
        "running_chart": cost_charts.running_total(report),
        "download": _download(query | period),
    }


def _download(query: Mapping[str, Any]) -> str:
    return f"{reverse('api:usage-download')}?{urlencode(query)}"


def _part_name(part: str) -> str:
    return Meter(part).noun if part in Meter.values else part.capitalize()


def _in_words(line: Mapping[str, Any]) -> dict[str, str]:
    if line["kind"] != Kind.USAGE:
        return {"what": line["kind"].capitalize(), "used": ""}
    meter = Meter(line["meter"])
    used = formats.quantity(meter.in_units(line["quantity"]))
    plural = "s" * (meter.is_held and used != "1")
    return {"what": f"{meter.noun} {line['sku']}".strip(), "used": f"{used} {meter.unit}{plural}"}
