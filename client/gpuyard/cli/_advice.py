from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import click

from gpuyard import Client, Failure, GPUyardError, Job, ResourceUse
from gpuyard._units import duration, size
from gpuyard.cli import _options, _words
from gpuyard.cli._terminal import note, plain, print_json, say, table

_NAMES = {"gpu": "GPU work", "gpu_memory": "GPU memory", "cpu": "CPUs", "memory": "RAM", "time": "Time"}


@click.command()
@_options.job_argument
@_options.json_option
@_options.config_option
def why(job_id: int, as_json: bool) -> None:
    """Explain why a job failed, and what to do next."""
    client = _options.connect()
    failure = client.failure(job_id)
    if as_json:
        print_json(failure.raw if failure else None)
    elif failure:
        for line in _explained(job_id, failure):
            say(line)
    else:
        job = client.job(job_id)
        say(f"{_words.title(job)} has not failed. Its state is {job.state}. {job.message}")


@click.command()
@_options.job_argument
@_options.json_option
@_options.config_option
def efficiency(job_id: int, as_json: bool) -> None:
    """Compare what a job asked for with what it used."""
    report = _options.connect().efficiency(job_id)
    if as_json:
        print_json(report.raw)
        return
    if report.uses:
        table(["RESOURCE", "ASKED", "MEAN", "PEAK", "MEASURED"], [_row(use) for use in report.uses])
        say("")
    for advice in report.advice:
        say(advice.text + (f" That saves {_words.money(advice.saving, report.currency)}." if advice.saving else ""))
    if report.advice:
        say(f"In the job file: {_as_keys(report.change)}")
    elif not report.notes:
        say("No smaller request is advised.")
    for text in report.notes:
        say(text)


def explanation_of(client: Client, job: Job) -> list[str]:
    """For commands with another purpose, which must not fail for want of it: an older server has none."""
    if job.state == "failed":
        with suppress(GPUyardError):
            if failure := client.failure(job.id):
                return list(_explained(job.id, failure))
    return []


def note_saving(client: Client, job: Job) -> None:
    with suppress(GPUyardError):
        if saving := client.efficiency(job.id).saving:
            amount = _words.money(saving, job.currency)
            note(f"A smaller request would have saved {amount}. See how with: gpuyard efficiency {job.id}")


def _explained(job_id: int, failure: Failure) -> Iterator[str]:
    evidence = failure.evidence
    yield plain(f"{failure.title}. {failure.explanation}")
    yield plain(f"Evidence{f' (line {evidence.seq})' if evidence.seq else ''}: {evidence.text}")
    yield plain(f"Next: {failure.next_step}")
    if failure.change:
        yield plain(f"In the job file: {_as_keys(failure.change)}")
    if evidence.seq:
        yield f"Read its errors with: gpuyard logs {job_id} --errors"


def _as_keys(change: Mapping[str, Any], prefix: str = "") -> str:
    def one(key: str, value: Any) -> str:
        if isinstance(value, dict):
            return _as_keys(value, f"{key}.")
        return f"no {key}" if value is None else f"{key}: {', '.join(value) if isinstance(value, list) else value}"

    return "; ".join(one(prefix + key, value) for key, value in change.items())


def _row(use: ResourceUse) -> list[object]:
    def amount(value: float | None) -> str | None:
        if value is None:
            return None
        worded = {"MiB": size(round(value * 2**20)), "s": duration(value), "%": f"{value:.0f}%"}
        return worded.get(use.unit, f"{round(value, 2):g}")

    return [
        _NAMES.get(use.resource, use.resource),
        *map(amount, (use.asked, use.mean, use.peak)),
        f"{use.measured:.0%}",
    ]
