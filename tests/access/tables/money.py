from base64 import urlsafe_b64encode

from billing.models import Hardware, SiteCost
from tests.access.expecting import ANY_USER, ANYONE, FINANCE, MANAGE, OWN, READ_MONEY, api, but, page
from tests.support.fleet import ONE_ITEM, ONE_RATE, SERVER

VISION = {"query": "project=vision"}
BUDGET = {"amount": 900, "period": "month", "hard": "True"}
CORRECTION = {"project": "vision", "amount": "-1", "reason": "A mistake"}
SEE_BUDGET = but(READ_MONEY, job="403")
SET_BUDGET = but(MANAGE, finance="ok")
SET_TEAM_BUDGET = but("ok 403 403 403 403 404 404", finance="ok", team_manager="ok")
SET_JOB_BUDGET = but(OWN, finance="ok")
ANSWER = but(SET_BUDGET, job="403")
WITHDRAW = but("403 403 403 ok 403 404 403", finance="403", team_member="403")


def prepare(scene):
    world = scene.world
    scene.api.team_manager.change("/teams/lab/budget", "PUT", amount=10**6)
    scene.api.owner.change(f"/jobs/{world.job}/budget", "PUT", amount=900)
    scene.values |= {"rates": world.rate, "statements": world.statement, "budgets": world.budget}
    scene.values |= {"requests": world.request, "hardware": Hardware.objects.get().pk}
    scene.values["site-costs"] = SiteCost.objects.get().pk


ROUTES = [
    api("GET budgets", ANY_USER),
    api("GET teams/<str:slug>/budget", SEE_BUDGET),
    api("PUT teams/<str:slug>/budget", SET_TEAM_BUDGET, {"amount": 1}),
    api("DELETE teams/<str:slug>/budget", SET_TEAM_BUDGET),
    api("GET projects/<str:slug>/budget", SEE_BUDGET),
    api("PUT projects/<str:slug>/budget", SET_BUDGET, {"amount": 1}),
    api("DELETE projects/<str:slug>/budget", SET_BUDGET),
    api("GET jobs/<int:id>/budget", SEE_BUDGET),
    api("PUT jobs/<int:id>/budget", SET_JOB_BUDGET, {"amount": 1}),
    api("DELETE jobs/<int:id>/budget", SET_JOB_BUDGET),
    api("GET requests", ANY_USER),
    api(
        "POST requests",
        but("ok ok ok 409 403 404 403", team_member="ok"),
        {"project": "vision", "more": 1, "reason": "x"},
    ),
    api("POST requests/<int:id>/approve", ANSWER),
    api("POST requests/<int:id>/decline", ANSWER),
    api("POST requests/<int:id>/withdraw", WITHDRAW),
    api("GET rates", ANY_USER),
    api("POST rates", FINANCE, {"meter": "cpu", "per_hour": "1"}),
    api("DELETE rates/<int:id>", FINANCE),
    api("POST rates/import", FINANCE, ONE_RATE),
    api("GET corrections", READ_MONEY, **VISION),
    api("POST corrections", FINANCE, CORRECTION),
    api("GET statements", ANYONE),
    api("GET statements/<int:number>", READ_MONEY),
    api("GET usage", READ_MONEY, **VISION),
    api("GET usage/report", READ_MONEY, **VISION),
    api("GET usage/download", READ_MONEY, audited=True, **VISION),
    api("GET fleet", FINANCE),
    api("GET hardware", FINANCE),
    api("POST hardware", FINANCE, SERVER | {"name": "another"}),
    api("PATCH hardware/<int:id>", FINANCE, {"life_months": 60}),
    api("DELETE hardware/<int:id>", FINANCE),
    api("POST hardware/import", FINANCE, ONE_ITEM),
    api("GET site-costs", FINANCE),
    api("POST site-costs", FINANCE, {"effective_from": "2040-01-01", "tariff": "0.3"}),
    api("DELETE site-costs/<int:id>", FINANCE),
    page("GET costs", ANY_USER),
    page("GET charge-lines", ANY_USER),
    page("GET statements", ANY_USER),
    page("GET statement", READ_MONEY),
    page("GET rates", ANY_USER),
    page("POST rates", FINANCE, {"meter": "cpu", "per_hour": 1}),
    page("POST withdraw-rate", FINANCE),
    page("GET corrections", ANY_USER),
    page("POST corrections", FINANCE, CORRECTION),
    page("GET fleet", FINANCE),
    page("GET hardware", FINANCE),
    page("GET import-hardware", FINANCE),
    page("POST import-hardware", FINANCE, {"content": urlsafe_b64encode(ONE_ITEM).decode(), "apply": ""}),
    page("GET import-rates", FINANCE),
    page("POST import-rates", FINANCE, {"content": urlsafe_b64encode(ONE_RATE).decode(), "apply": ""}),
    page("GET budgets", ANY_USER),
    page("POST budgets", but("ok 400 403 403 403 403", finance="ok"), {"owner": "project:speech", **BUDGET}),
    page("GET budget", READ_MONEY),
    page("POST budget", SET_BUDGET, BUDGET),
    page("POST remove-budget", SET_BUDGET),
    page("GET job-limits", OWN),
    page("POST job-limits", OWN, BUDGET),
    page("GET limit-requests", ANY_USER),
    page("POST limit-requests", but("400 400 400 400 403 400", finance="403", auditor="403")),
    page("POST answer-request", ANSWER),
    page("POST withdraw-request", WITHDRAW),
]
