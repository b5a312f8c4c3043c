"""What a job's events, its owner and webhooks hear of its idle GPUs. An array's tasks are told of together."""

from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from projects.events import publish
from projects.notices.audience import choices_of, managers_of
from projects.notices.models import JobNotices
from projects.notices.services import notify
from scheduler.gateway.queries import is_notebook
from scheduler.idle.models import IdleWatch
from scheduler.jobs.models import Job
from scheduler.jobs.moves import add_event
from scheduler.jobs.states import Reason
from scheduler.jobs.units import format_duration


def tell_of_flag(job: Job, watches: list[IdleWatch]) -> None:
    if _is_single(job):
        add_event(job, Reason.GPUS_IDLE, f"{_idleness(job, watches)}.")


def tell_of_work(job: Job) -> None:
    if _is_single(job):
        add_event(job, Reason.STARTED, "It no longer counts as idle.")


def tell_of_warning(job: Job, watches: list[IdleWatch], stops_at: datetime | None, now: datetime) -> None:
    message = f"{_idleness(job, watches)}."
    title, advice = f"Job {job.pk} ({job.name}) holds idle GPUs", "If it no longer needs them, cancel it."
    if stops_at:
        when = f"{timezone.localtime(stops_at):%Y-%m-%d %H:%M %Z}"
        message += f" Unless they work again, it is stopped at {when}."
        title = f"Job {job.pk} ({job.name}) is idle, and will be stopped"
        advice = f"If it needs more time, ask on its page, or run: gpuyard idle keep {job.pk}"
    add_event(job, Reason.GPUS_IDLE, message)
    _tell(job, "job.idle_warned", watches, title, f"{message} {advice}", now, stops_at=stops_at)


def stop_message(job: Job, watch: IdleWatch) -> str:
    idleness = f"Its GPUs were idle for {_span(watch)}, so the policy of the queue {job.queue} stopped it."
    if is_notebook(job):
        return f"{idleness} Its files are kept as its outputs."
    return f"{idleness} To go on from its checkpoint, run: gpuyard idle resume {job.pk}"


def tell_of_stop(job: Job, watches: list[IdleWatch], now: datetime) -> None:
    what = "Job" if _is_single(job) else "Tasks of job"
    title = f"{what} {job.pk} ({job.name}) stopped: idle GPUs"
    # A single job's failure sends its own notice, if its owner wants those.
    is_told_anyway = _is_single(job) and not is_notebook(job) and _hears_of_failures(job)
    _tell(job, "job.idle_stopped", watches, "" if is_told_anyway else title, stop_message(job, watches[0]), now)


def _tell(job: Job, event: str, watches: list[IdleWatch], title: str, body: str, now: datetime, **more: Any) -> None:
    link = f"/jobs/{job.pk}/"
    facts = {
        "id": job.pk,
        "name": job.name,
        "project": job.project.slug,
        "owner": job.owner.username,
        "simulated": job.simulated,
        "tasks": [watch.attempt.task.index for watch in watches if watch.attempt.task.index is not None],
        "gpus": sum(watch.gpus for watch in watches),
        "idle_s": round(max(watch.idle_s for watch in watches)),
        "url": settings.GPUYARD_PUBLIC_URL + link,
    }
    publish(event, facts | more, project=job.project_id)
    if title:
        # Nobody reads a service account's notices.
        people = managers_of(job.project) if job.owner.service_of_id or not job.owner.is_active else [job.owner]
        notify(people, title, body, link, key="" if _is_single(job) else f"{event}:{job.pk}:{now:%Y%m%d%H}")


def _hears_of_failures(job: Job) -> bool:
    return not job.owner.service_of_id and choices_of(job.owner_id).jobs != JobNotices.NEVER


def _is_single(job: Job) -> bool:
    return job.task_count == 1 and not job.is_service


def _idleness(job: Job, watches: list[IdleWatch]) -> str:
    whose = "Its GPUs" if _is_single(job) else f"The GPUs of {len(watches):,} of its tasks"
    return f"{whose} have been idle for {_span(watches[0])}"


def _span(watch: IdleWatch) -> str:
    return format_duration(watch.idle_s // 60 * 60)
