"""Shows a job as it runs: its log, its changes of state, and how it ended."""

import sys
import time
from collections.abc import Mapping
from itertools import groupby
from typing import Any, NoReturn, TextIO

import click

from gpuyard import ApiError, Client, Job
from gpuyard._http import OUTAGE_PATIENCE_S
from gpuyard._units import count, size
from gpuyard.cli import _exit, _terminal, _words
from gpuyard.cli._advice import explanation_of, note_saving
from gpuyard.cli._terminal import note

STATE_CHECK_S = 2.0


class LogView:
    """Prints a log. It remembers its place, so that it can be interrupted and go on."""

    def __init__(self, client: Client, job: Job, *, after: int = 0, stdout: TextIO | None = None, **only: Any) -> None:
        self._client = client
        self._job = job
        self._after = after
        self._only = only
        self._stdout = stdout or sys.stdout
        self._said: tuple[str, str] | None = None
        self._checked_at = 0.0
        self._capped = False

    def print(self) -> None:
        for page in self._client._log_pages(self._job.id, follow=False, after=self._after, **self._only):
            self._print_page(page)
        if sys.stderr.isatty():
            _terminal.write(sys.stderr, [self._format(line, sys.stderr) for line in page["unfinished"]])

    def follow(self) -> Job:
        for page in self._client._log_pages(self._job.id, follow=True, after=self._after, **self._only):
            self._report_state()
            self._print_page(page)
            _terminal.status(self._format(page["unfinished"][0], sys.stderr) if page["unfinished"] else "")
        return self._client.wait(self._job.id)

    def _report_state(self) -> None:
        settled = self._job.state == "running" and time.monotonic() - self._checked_at < STATE_CHECK_S
        if self._job.ended or settled:
            return
        job = self._job = self._client._job(self._job.id, OUTAGE_PATIENCE_S)
        self._checked_at = time.monotonic()
        if not job.ended and self._said != (job.state, job.message):
            self._said = (job.state, job.message)
            text = f"{_words.title(job)} is {job.state}. {_terminal.plain(job.message or '')}"
            note(text.strip(), _words.STATE_COLOURS.get(job.state))

    def _print_page(self, page: Mapping[str, Any]) -> None:
        for is_stdout, group in groupby(page["results"], key=lambda line: line["stream"] == "stdout"):
            stream, lines = self._stdout if is_stdout else sys.stderr, list(group)
            _terminal.write(stream, [self._format(line, stream) for line in lines])
            self._after = lines[-1]["seq"]
        if page["capped"] and not page["next"] and not self._capped:
            self._capped = True
            note("The log has reached its cap, so later lines are not kept. Write long output to a file.", "yellow")

    def _format(self, line: Mapping[str, Any], stream: TextIO) -> str:
        noun = "replica" if self._job.raw["spec"].get("scenario") == "inference" and not self._job.simulated else "task"
        labels = [f"{noun} {line['task']}"] if line["task"] is not None else []
        if self._job.raw["resources"]["nodes"] > 1 and line["rank"] is not None:
            labels.append(f"rank {line['rank']}")
        prefix = _terminal.paint(_terminal.plain(f"[{' '.join(labels)}] "), "dim", stream) if labels else ""
        if line["stream"] == "system":
            return prefix + _terminal.paint(_terminal.plain(line["text"]), "dim", stream)
        return prefix + _terminal.log_text(
            line["text"], colours="\x1b" in line["text"] and _terminal.has_colours(stream)
        )


def hand_over(client: Client, job: Job, *, follow: bool, as_json: bool) -> None:
    """What `run` and `submit` do once the job exists."""
    kind = "simulated job" if job.simulated else "job"
    note(f"Submitted {kind} {job.id} to project {job.project}: {job.url}")
    if job.raw["spec"].get("scenario") == "inference" and not job.simulated:
        note(f"See its URL and replicas with: gpuyard service {job.id}")
    if follow:
        _attach(client, job, as_json=as_json)
    elif as_json:
        _terminal.print_json(job.raw)
    else:
        _terminal.say(job.id)


def report_end(client: Client, job: Job) -> None:
    took = f" after {spent}" if (spent := _words.run_time(job)) else ""
    ended = "was cancelled" if job.state == "cancelled" else job.state
    why = "" if job.state == "succeeded" else f" {_terminal.plain(job.message or '')}"
    text = f"{_words.title(job)} {ended}{took}, and cost {_words.money(job.cost, job.currency)}.{why}"
    note(text.strip(), _words.STATE_COLOURS.get(job.state))
    for line in explanation_of(client, job):
        note(line)
    note_saving(client, job)
    if (failure := _words.failure(job)) and job.raw["resources"]["nodes"] > 1:
        note(f"Read the rank that failed first with: gpuyard logs {job.id} --rank {failure['rank']}")
    if outputs := client.outputs(job.id):
        total = size(sum(output.size for output in outputs))
        note(f"Download {count(len(outputs), 'output')} ({total}) with: gpuyard download {job.id}")
        if kept := _words.expiry(job, "outputs"):
            note(f"They are {kept}.")


def _attach(client: Client, job: Job, *, as_json: bool) -> NoReturn:
    view = LogView(client, job, stdout=sys.stderr if as_json else sys.stdout)
    try:
        try:
            job = view.follow()
        except KeyboardInterrupt:
            if not _wants_to_cancel(job):
                raise
            _cancel(client, job)
            job = view.follow()
    except BrokenPipeError:
        raise
    except BaseException:
        note(f"Detached from job {job.id}.")
        note(f"  Follow it: gpuyard logs -f {job.id}\n  Cancel it: gpuyard cancel {job.id}")
        raise
    report_end(client, job)
    if as_json:
        _terminal.print_json(job.raw)
    raise click.exceptions.Exit(_exit.for_job(job))


def _wants_to_cancel(job: Job) -> bool:
    if not _terminal.can_ask():
        return False
    note("")
    while True:
        sys.stderr.write(f"Job {job.id}: [c]ancel it, or [d]etach and leave it running? [d] ")
        sys.stderr.flush()
        answer = sys.stdin.readline().strip().lower()
        if answer in ("c", "cancel", "d", "detach", ""):
            return answer.startswith("c")


def _cancel(client: Client, job: Job) -> None:
    try:
        client.cancel(job.id)
    except ApiError as error:
        if error.code != "already_ended":  # It may have ended while the question stood.
            raise
