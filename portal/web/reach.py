"""The job page's ways into a job: its address, its notebook and its shell."""

import secrets
from dataclasses import dataclass
from datetime import datetime

from projects.actor import Actor
from scheduler.control import health
from scheduler.gateway.notebooks import idle_timeout_s, stops_at
from scheduler.gateway.queries import is_notebook, job_url, live_endpoints, serves
from scheduler.jobs.models import Job
from scheduler.jobs.services import may_cancel
from scheduler.jobs.states import State


@dataclass(frozen=True, slots=True)
class Reach:
    may_enter: bool
    has_shell: bool
    notebook: bool = False
    url: str | None = None
    answers: bool = False
    gateway_down: bool = False
    idle_timeout_s: float = 0
    warned_until: datetime | None = None
    key: str = ""  # makes a double click order once


def reach_of(actor: Actor, job: Job) -> Reach:
    runs = job.state == State.RUNNING and not job.simulated
    allowed = (runs or is_notebook(job)) and may_cancel(actor, job)
    if not serves(job):
        return Reach(allowed, has_shell=runs and allowed)
    endpoints = list(live_endpoints().filter(job=job)) if runs else []
    return Reach(
        allowed,
        has_shell=runs and allowed,
        notebook=is_notebook(job),
        url=job_url(job),
        answers=any(it.routed for it in endpoints),
        gateway_down=runs and not health.is_working(health.GATEWAY),
        idle_timeout_s=idle_timeout_s(job),
        warned_until=next((stops_at(it, job) for it in endpoints if it.warned_at), None),
        key=secrets.token_hex(16),
    )
