"""The failure and the efficiency report, as the job's page and the order form show them."""

from typing import Any

from marketplace.advice.efficiency import Use, efficiency_of
from marketplace.advice.failures import explain_failure
from marketplace.quoting.changes import apply_change
from portal.web import formats
from scheduler.jobs.models import Job

_NAMES = {"gpu": "GPU work", "gpu_memory": "GPU memory", "cpu": "CPUs", "memory": "RAM", "time": "Time"}


def advice_context(job: Job) -> dict[str, Any]:
    report = efficiency_of(job) if job.has_ended and job.started_at else None
    is_telling = report and (report.advice or any(use.mean is not None for use in report.uses))
    uses = [_in_words(use) for use in report.uses] if report and is_telling else []
    return {"failure": explain_failure(job), "efficiency": report, "uses": uses}


def with_advice(job: Job, document: dict[str, Any], which: str) -> tuple[dict[str, Any], list[str]]:
    """The job file with the `fix` of its failure, or made `smaller`, and what to tell whoever orders it."""
    if which == "fix" and (failure := explain_failure(job)) and failure.change:
        return apply_change(document, failure.change), [f"{failure.title}, so this asks for {failure.fix}."]
    if which == "smaller" and (report := efficiency_of(job)).advice:
        return apply_change(document, report.change), ["This follows the advice.", *(it.text for it in report.advice)]
    return document, []


def _in_words(use: Use) -> dict[str, Any]:
    def amount(value: float | None) -> str:
        if value is None:
            return ""
        worded = {"MiB": formats.size(round(value)), "s": formats.duration(value), "%": f"{value:.0f}%"}
        return worded.get(use.unit, formats.weight(value))

    def width(value: float | None) -> str:
        return formats.percent(min(value / use.asked, 1) if value and use.asked else 0)

    return {
        "resource": use.resource,
        "name": _NAMES[use.resource],
        **{key: amount(getattr(use, key)) for key in ("asked", "mean", "peak")},
        "widths": {"mean": width(use.peak if use.mean is None else use.mean), "peak": width(use.peak)},
        "measured": use.measured,
    }
