"""Rates, corrections and statements."""

from typing import Any

import click

from gpuyard import Rate
from gpuyard.cli import _options, _words
from gpuyard.cli._terminal import note, print_json, table

_NUMBER = click.IntRange(1, 10**18)


@click.group(cls=_options.ShowsByDefault)
def rates() -> None:
    """Show and set what each meter costs."""


@rates.command("list")
@click.option("-a", "--all", "every", is_flag=True, help="Also earlier rates, and those yet to take effect.")
@_options.json_option
@_options.config_option
def list_rates(every: bool, as_json: bool) -> None:
    """List the rates in force."""
    found = _options.connect().rates(every=every)
    if as_json:
        print_json([rate.raw for rate in found])
        return
    table(
        ["ID", "METER", "APPLIES TO", "PRICE", "FROM", "UNTIL"],
        [
            (
                it.id,
                it.meter,
                _scope(it),
                _price(it),
                _words.minute(it.effective_from),
                _words.minute(it.effective_until),
            )
            for it in sorted(found, key=lambda it: (it.meter == "gpu", it.meter, _scope(it), it.effective_from))
        ],
        empty="There are no rates. An operator adds one with: gpuyard rates add gpu 2.50 --gpu-model H100",
    )


@rates.command("add")
@click.argument("meter", type=click.Choice(["gpu", "cpu", "ram", "storage", "egress", "energy"], case_sensitive=False))
@click.argument("per_hour", metavar="PRICE")
@click.option("--gpu-model", metavar="MODEL", default="", help="Whole words of its name, such as A100.")
@click.option("--queue", metavar="NAME", default="", help="Only for GPUs in this queue.")
@click.option("--preemptible/--not-preemptible", default=None, help="Only for the GPUs of this kind of job.")
@click.option("--cluster", metavar="NAME", default="", help="Only in this cluster, where it wins over other rates.")
@click.option("--from", "effective_from", metavar="TIME", help="Such as '2026-03-01 00:00' in your zone. Or now.")
@click.option("--until", "effective_until", metavar="TIME", help="By default, until a newer rate takes over.")
@_options.json_option
@_options.config_option
def add_rate(as_json: bool, **terms: Any) -> None:
    """Add a rate: of a GPU, a CPU or a GiB for an hour, of a GiB of egress, or of a kWh."""
    rate = _options.connect().add_rate(**terms)
    if as_json:
        print_json(rate.raw)
    note(f"Rate {rate.id} is {_price(rate)}, from {_words.minute(rate.effective_from)}.", "green")


@rates.command("withdraw")
@click.argument("rate_id", metavar="ID", type=_NUMBER)
@_options.config_option
def withdraw_rate(rate_id: int) -> None:
    """Withdraw a rate that is yet to take effect."""
    _options.connect().withdraw_rate(rate_id)
    note(f"Withdrew rate {rate_id}.", "green")


@click.group(cls=_options.ShowsByDefault)
def corrections() -> None:
    """Show and post corrections to the ledger."""


@corrections.command("list")
@_options.project_filter
@_options.json_option
@_options.config_option
def list_corrections(project: str | None, as_json: bool) -> None:
    """List the corrections, the newest first."""
    found = _options.connect().corrections(project=project)
    if as_json:
        print_json([line.raw for line in found])
        return
    table(
        ["PROJECT", "BILLED IN", "AMOUNT", "REASON"],
        [(it.project, it.billed_in, _words.money(it.amount, it.currency), it.reason) for it in found],
        empty="There are no corrections.",
    )


@corrections.command("post")
@click.option("-p", "--project", metavar="SLUG", required=True)
@click.option("--amount", metavar="AMOUNT", required=True, help="Below zero gives money back.")
@click.option("--reason", metavar="TEXT", required=True, help="The project sees it, also on its statement.")
@click.option("--job", metavar="ID", type=_NUMBER, help="An ended job that it concerns.")
@click.option("--month", metavar="MONTH", help="The month that it concerns, such as 2026-03.")
@_options.json_option
@_options.config_option
def post_correction(as_json: bool, **given: Any) -> None:
    """Post a correction. Only another one can undo it."""
    line = _options.connect().post_correction(**given)
    if as_json:
        print_json(line.raw)
    note(f"Posted {_words.money(line.amount, line.currency)} to {line.project}, for {line.billed_in}.", "green")


@click.command()
@click.argument("number", type=_NUMBER, required=False)
@_options.project_filter
@click.option("--month", metavar="MONTH", help="Such as 2026-03.")
@_options.json_option
@_options.config_option
def statements(number: int | None, project: str | None, month: str | None, as_json: bool) -> None:
    """List the monthly statements, or show one."""
    if number:
        _show_statement(number, as_json)
        return
    found = _options.connect().statements(project=project, month=month)
    if as_json:
        print_json([each.raw for each in found])
        return
    table(
        ["NUMBER", "MONTH", "PROJECT", "TEAM", "TOTAL"],
        [(it.number, it.month, it.project, it.team, f"{it.total:,} {it.currency}") for it in found],
        empty="No statements yet. A month's come an hour after its end; until then, see: gpuyard usage",
    )


def _show_statement(number: int, as_json: bool) -> None:
    statement = _options.connect().statement(number)
    if as_json:
        print_json(statement.raw)
        return
    note(f"Statement {statement.number}: {statement.project}, {statement.month}")
    rows: list[tuple[object, ...]] = [
        (
            line.section,
            f"{line.description} ({line.detail})" if line.detail else line.description,
            None if line.quantity is None else f"{line.quantity:,.3f} {line.unit}",
            None if line.price is None else f"{line.price.normalize():f}",
            f"{line.amount:,}",
        )
        for line in statement.lines
    ]
    total = ("total", "", "", "", f"{statement.total:,} {statement.currency}")
    table(["SECTION", "DESCRIPTION", "QUANTITY", "PRICE", "AMOUNT"], [*rows, total])


def _scope(rate: Rate) -> str:
    kind = {None: "", True: "preemptible", False: "not preemptible"}[rate.preemptible]
    where = rate.queue and f"queue {rate.queue}", rate.cluster and f"cluster {rate.cluster}"
    return ", ".join(filter(None, (rate.gpu_model, kind, *where))) or "all"


def _price(rate: Rate) -> str:
    return f"{rate.per_hour.normalize():f} {rate.currency} per {rate.unit}"
