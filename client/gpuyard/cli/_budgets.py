"""Budgets, requests for more, and more time for a job."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import click

from gpuyard import Budget, LimitRequest
from gpuyard._units import duration
from gpuyard.cli import _options, _words
from gpuyard.cli._terminal import note, print_json, table

_ID = click.IntRange(1, 10**18)
_request_argument = click.argument("request_id", metavar="ID", type=_ID)
_answer_option = click.option("--note", "answer", default="", metavar="TEXT", help="For the one who asked.")


def _whose(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        _options.project_option,
        click.option("--team", metavar="SLUG", help="A team's instead."),
        click.option("--job", metavar="ID", type=_options.JobId(), help="One job's instead."),
        _options.config_option,
    ]
    return _options.add_all(options, command)


def _percentages(_: click.Context, __: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    words = [] if text.strip().lower() == "none" else [word.removesuffix("%") for word in _options.names([text])]
    if not all(word.isascii() and word.isdigit() and len(word) < 10 for word in words):
        raise click.BadParameter("Give whole percentages, such as 50,80,100.")
    return list(map(int, words))


@click.group(cls=_options.ShowsByDefault)
def budgets() -> None:
    """Show and set budgets."""


@budgets.command("list")
@click.option("-p", "--project", metavar="SLUG", help="Only this project's, and its team's.")
@_options.json_option
@_options.config_option
def list_budgets(project: str | None, as_json: bool) -> None:
    """Show what is spent, held and available. Held is what started jobs and reservations may still cost."""
    found = _options.connect().budgets(project=project)
    if as_json:
        print_json([budget.raw for budget in found])
    else:
        _print_budgets(found)


@budgets.command("set")
@click.argument("amount")
@click.option("--period", metavar="PERIOD", help="month, quarter or once.")
@click.option("--hard/--soft", default=None, help="A hard budget stops spending. A soft one, the default, only warns.")
@click.option("--warn-at", metavar="N,N", callback=_percentages, help="Percentages, at first 80,100. Or none.")
@_options.json_option
@_whose
def set_budget(amount: str, as_json: bool, **terms: Any) -> None:
    """Set a project's budget. What is not given stays as it is."""
    budget = _options.connect().set_budget(amount, **terms)
    if as_json:
        print_json(budget.raw)
    else:
        _print_budgets([budget])


@budgets.command("delete")
@_whose
def delete_budget(**whose: Any) -> None:
    """Remove a project's budget."""
    _options.connect().delete_budget(**whose)
    note("The budget is removed.", "green")


@click.group(cls=_options.ShowsByDefault)
def requests() -> None:
    """Ask for more budget or quota, and answer those who ask."""


@requests.command("list")
@click.option("--all", "answered", is_flag=True, help="Also those that have been answered.")
@_options.json_option
@_options.config_option
def list_requests(answered: bool, as_json: bool) -> None:
    """List the open requests of your projects."""
    found = _options.connect().requests(state=None if answered else "open")
    if as_json:
        print_json([request.raw for request in found])
    else:
        _print_requests(found)


@requests.command("ask")
@click.argument("more")
@click.option("--reason", required=True, metavar="TEXT", help="What it is for.")
@click.option("--budget", metavar="ID", type=_ID, help="As `gpuyard budgets` lists it.")
@click.option("--quota", metavar="ID", type=_ID, help="As `gpuyard quotas grants` lists it.")
@click.option("--lasting", is_flag=True, help="From now on, and not just for this month or quarter.")
@_options.project_option
@_options.json_option
@_options.config_option
def ask(more: str, reason: str, as_json: bool, **limit: Any) -> None:
    """Ask for this much more of the project's budget, or of another limit. Whoever set it gets a notice."""
    _print_request(_options.connect().ask_for_more(more, reason, **limit), as_json)


@requests.command()
@_request_argument
@click.option("--more", metavar="AMOUNT", help="Grant this much instead.")
@_answer_option
@_options.json_option
@_options.config_option
def approve(request_id: int, more: str | None, answer: str, as_json: bool) -> None:
    """Raise the limit."""
    _print_request(_options.connect().approve_request(request_id, more=more, answer=answer), as_json)


@requests.command()
@_request_argument
@_answer_option
@_options.json_option
@_options.config_option
def decline(request_id: int, answer: str, as_json: bool) -> None:
    """Leave the limit as it is."""
    _print_request(_options.connect().decline_request(request_id, answer=answer), as_json)


@requests.command()
@_request_argument
@_options.json_option
@_options.config_option
def withdraw(request_id: int, as_json: bool) -> None:
    """Take back your own request."""
    _print_request(_options.connect().withdraw_request(request_id), as_json)


@click.command()
@_options.job_argument
@click.argument("by", metavar="TIME")
@_options.json_option
@_options.config_option
def extend(job_id: int, by: str, as_json: bool) -> None:
    """Give a running job more time, such as 2h."""
    job = _options.connect().extend(job_id, by)
    if as_json:
        print_json(job.raw)
    else:
        ceiling = "" if job.ceiling is None else f", and a ceiling of {_words.money(job.ceiling, job.currency)}"
        note(f"Job {job.id} now has a time limit of {duration(job.raw['time_limit_s'])}{ceiling}.", "green")


def _print_budgets(found: Sequence[Budget]) -> None:
    table(
        ["ID", "OWNER", "KIND", "AMOUNT", "SPENT", "HELD", "AVAILABLE", "FORECAST"],
        [_budget_row(budget) for budget in found],
        empty="No budgets, so nothing limits spending. A manager sets one with: gpuyard budgets set AMOUNT",
    )


def _budget_row(budget: Budget) -> list[object]:
    owner = f"job {budget.job}" if budget.job else budget.project or f"team {budget.team}"
    period = {"month": "monthly", "quarter": "quarterly", "once": "one-off"}.get(budget.period, budget.period)
    amounts = budget.amount + budget.top_up, budget.spent, budget.held, budget.available, budget.forecast
    shown = (None if amount is None else _words.money(amount, budget.currency) for amount in amounts)
    return [budget.id, owner, f"{'hard' if budget.hard else 'soft'}, {period}", *shown]


def _print_request(request: LimitRequest, as_json: bool) -> None:
    if as_json:
        print_json(request.raw)
    else:
        _print_requests([request])


def _print_requests(found: Sequence[LimitRequest]) -> None:
    table(
        ["ID", "LIMIT", "MORE", "ASKED BY", "STATE", "REASON"],
        [
            [it.id, it.limit, _more(it.granted or it.more, it), it.asked_by, it.state, _words.shorten(it.reason, 50)]
            for it in found
        ],
        empty="No requests. A member makes one with: gpuyard requests ask AMOUNT --reason TEXT",
    )


def _more(amount: Decimal, request: LimitRequest) -> str:
    return f"{amount.normalize():,f} {request.unit}{'' if request.lasting else ', this period'}"
