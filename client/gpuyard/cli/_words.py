"""How jobs, money and times are put in words."""

from datetime import datetime, timezone
from decimal import Decimal
from typing import Any

from gpuyard import Job, Reservation, TimeRange
from gpuyard._units import count, duration
from gpuyard.cli._terminal import Cell

STATE_COLOURS = {
    "queued": "yellow",
    "starting": "cyan",
    "running": "cyan",
    "stopping": "yellow",
    "succeeded": "green",
    "failed": "red",
    "ready": "green",
    "draining": "yellow",
    "cordoned": "yellow",
    "unhealthy": "red",
    "lost": "red",
    "upcoming": "cyan",
    "active": "green",
}


def state(name: str, *, simulated: bool = False) -> Cell:
    return Cell(f"{name} (simulated)" if simulated else name, STATE_COLOURS.get(name))


def title(job: Job) -> str:
    return f"Simulated job {job.id}" if job.simulated else f"Job {job.id}"


def failure(job: Job) -> dict[str, Any] | None:
    """The member whose failure ended the job."""
    attempts = job.raw["attempts"]
    return attempts[-1]["failure"] if attempts and job.state == "failed" else None


def progress(report: dict[str, Any] | None) -> str | None:
    if report is None:
        return None
    amounts = " of ".join(f"{report[key]:,.12g}" for key in ("done", "total") if report[key] is not None)
    return f"{amounts}: {report['message']}" if report["message"] else amounts


def money(amount: Decimal, currency: str) -> str:
    """To the cent, but a small cost keeps two digits rather than look like nothing."""
    places = max(2, 1 - amount.adjusted()) if amount else 2
    return f"{amount:,.{places}f} {currency}"


def run_time(job: Job) -> str | None:
    if job.started_at is None or job.state == "queued":
        return None
    return duration(((job.ended_at or datetime.now(timezone.utc)) - job.started_at).total_seconds())


def ago(moment: datetime) -> str:
    return f"{duration((datetime.now(timezone.utc) - moment).total_seconds())} ago"


def clock(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def minute(moment: datetime | None) -> str | None:
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}" if moment else None


def likely(times: TimeRange | None) -> str | None:
    if times is None:
        return None
    early, late = (f"{moment.astimezone():%Y-%m-%d %H:%M}" for moment in (times.early, times.late))
    spread = f" (80%: {early} to {late.removeprefix(early[:11])})" if early != late else ""
    return f"about {minute(times.likely)}{spread}"


def resources(job: Job | Reservation) -> str:
    asked = job.raw["resources"]
    if asked.get("mig"):
        each = f"MIG {asked['mig']}"
    elif asked["gpus"] and asked["gpu_models"]:
        each = f"{float(asked['gpus']):g} {'/'.join(asked['gpu_models'])}"
    elif asked["gpus"]:
        each = count(float(asked["gpus"]), "GPU")
    else:
        each = count(float(asked["cpus"] or 1), "CPU")
    return f"{asked['nodes']} nodes x {each}" if asked["nodes"] > 1 else each


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def expiry(job: Job, part: str) -> str | None:
    """Of its log, outputs or upload, or of the job itself. An older server says nothing of it."""
    dates = job.raw.get("retention", {}).get(part, {})
    for key, words in (("expired_at", "expired on"), ("expires_at", "kept until")):
        if dates.get(key):
            return f"{words} {datetime.fromisoformat(dates[key].replace('Z', '+00:00')).astimezone():%Y-%m-%d}"
    return None
