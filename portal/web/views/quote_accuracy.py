from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from marketplace.quoting.accuracy import LEEWAY, accuracy, visible_outcomes
from portal.web.charts import Chart, Series
from portal.web.formats import day_label
from portal.web.pages import page, paginate
from projects.actor import Actor

_PERIODS = {"7": 7, "30": 30, "90": 90}


@page("GET")
def accuracy_page(request: HttpRequest, actor: Actor) -> HttpResponse:
    figures = accuracy(
        actor,
        days=_PERIODS.get(request.GET.get("days", ""), 30),
        simulated={"real": False, "simulated": True}.get(request.GET.get("pool", "")),
    )
    days = [day for day in figures.by_day if day.starts.count]
    series = [
        Series("Inside the range", [day.starts.inside for day in days], tone="green"),
        Series("Sooner", [day.starts.early for day in days], tone="blue"),
        Series("Later", [day.starts.late for day in days], tone="amber"),
    ]
    context = {
        "figures": figures,
        "periods": _PERIODS.values(),
        "pool": "simulated" if figures.simulated else "real",
        "leeway_s": LEEWAY.seconds,
        "scores": [
            ("Start, when it was to start now", figures.immediate_starts),
            ("Start, when it was to wait", figures.starts),
            ("Start, from time limits alone", figures.starts_by_limits),
            ("Finish, of jobs that succeeded", figures.finishes),
        ],
        "chart": days
        and Chart("Starts of jobs that were to wait", [day_label(day.day) for day in days], series, "jobs"),
        "page": paginate(request, visible_outcomes(actor)),
    }
    return render(request, "quotes/accuracy.html", context)
