import os
from collections.abc import Mapping
from datetime import datetime
from decimal import ROUND_CEILING, Decimal
from typing import Any

import click

from gpuyard import Quote, QuoteOption
from gpuyard._units import duration
from gpuyard.cli import _options, _run, _words
from gpuyard.cli._submit import job_in
from gpuyard.cli._terminal import Cell, note, print_json, say, table

_NOT_OF_THE_JOB = ("command", "detach", "folder", "no_upload", "quote", "option")


@click.command(params=[each for each in _run.run.params if each.name not in _NOT_OF_THE_JOB])
@click.argument("what", metavar="[FILE | -- COMMAND...]", nargs=-1)
def quote(what: tuple[str, ...], project: str | None, as_json: bool, **options: Any) -> None:
    """Show what a job would cost and when it would start, without submitting it.

    Give a job file (- reads it from stdin), or the options of `gpuyard run`.

    \b
    gpuyard quote job.yaml
    gpuyard quote --gpus 8 --time-limit 6h
    """
    job = _job(what, options)
    given = _options.connect().quote(job, project=project)
    if as_json:
        print_json(given.raw)
        return
    say(f"{'Simulated. ' * given.simulated}{given.as_written.summary}.")
    say("")
    header = ["OPTION", "STARTS", "80% RANGE", "FINISHES", "EXPECTED", "AT MOST", "BUDGET LEFT", ""]
    columns = [n for n, title in enumerate(header) if title != "BUDGET LEFT" or given.budget_left is not None]
    rows = [_row(option, given) for option in given.options]
    table([header[n] for n in columns], [[row[n] for n in columns] for row in rows])
    remarks = [f"{option.key}: {option.obstacle}" for option in given.options if option.obstacle]
    remarks += [f"{each.text} (--option {each.option.key})" for each in given.suggestions]
    for line in ["", *remarks] if remarks else ():
        say(line)
    command = "submit FILE" if isinstance(job, bytes) else "run ..."
    note("\n".join(["", *given.notes, f"The forward plans are {duration(given.plans_age_s)} old."]), "dim")
    note(f"Order at these ceilings with: gpuyard {command} --quote {given.id} [--option OPTION]", "dim")


def _job(what: tuple[str, ...], options: Mapping[str, Any]) -> bytes | dict[str, Any]:
    if len(what) != 1 or not _is_job_file(what[0]):
        return {"command": "true"} | _run._job(what, options)  # What it runs has no bearing on a quote.
    if _run._job((), options):
        raise click.UsageError("Give a job file or the job's options, not both.")
    return job_in(what[0])


def _is_job_file(word: str) -> bool:
    if word == "-" or (word.lower().endswith((".yaml", ".yml", ".json")) and (" " not in word or os.path.exists(word))):
        return True
    return os.path.exists(word) and not os.access(word, os.X_OK)


def _row(option: QuoteOption, given: Quote) -> list[object]:
    def after(moment: datetime) -> str:
        seconds = (moment - given.made_at).total_seconds()
        return duration(round(seconds / 60) * 60 if seconds > 600 else seconds)

    def money(amount: Decimal | None) -> str | None:
        return None if amount is None else _words.money(amount, given.currency)

    start, cost = None if option.starts_now else option.start, option.cost
    marks = ["cheapest"] * option.cheapest + ["soonest"] * option.soonest + ["no rate"] * cost.unpriced
    return [
        option.key,
        Cell("now", "green") if option.starts_now else start and f"in {after(start.likely)}",
        start and f"{after(start.early)} to {after(start.late)}",
        option.finish and f"in {after(option.finish.likely)}",
        money(cost.expected) or f"{money(cost.per_hour)}/h",
        money(cost.ceiling and cost.ceiling.quantize(Decimal("0.01"), ROUND_CEILING)),
        money(option.budget_left),
        Cell(", ".join(marks), "green"),
    ]
