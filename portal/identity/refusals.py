"""Puts the refusals of every way in into the audit trail."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.db import Error as DatabaseError
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from portal.identity.tokens import address_of
from projects.access import Right, may
from projects.actor import Actor
from projects.errors import Refusal
from projects.models import Project, User
from projects.trail.refusals import STRANGER, record_refusal, stranger

_SUBJECT = re.compile(r"/(?:api/v1/|ws/)?(?:jobs/([0-9]{1,18})|projects/([a-z0-9-]{1,40}))(?:/|$)")


def audit_refusals(respond: Callable[[HttpRequest], HttpResponseBase]) -> Callable[[HttpRequest], HttpResponseBase]:
    """A middleware, so that it comes after the view's transaction has been rolled back."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = respond(request)
        # The gate's path holds the proxy's key, and it notes the request that it was asked about.
        if response.status_code in (401, 403, 404) and not request.path.startswith("/gateway/"):
            with suppress(DatabaseError):
                note_refusal(_asker(request), "request.refused", request.path, response.status_code, request.method)
        return response

    return middleware


def note_socket_refusal(scope: Mapping[str, Any], refusal: Refusal, *, was_open: bool) -> None:
    address = (scope.get("client") or [None])[0]
    actor = replace(scope["actor"], address=address) if "actor" in scope else stranger(address)
    note_refusal(actor, "socket.closed" if was_open else "socket.refused", scope["path"], refusal.status)


def note_refusal(actor: Actor, action: str, path: str, status: int, method: str | None = None) -> None:
    """A 404 counts only where it hides a project or a job from someone."""
    project = None if actor.name == STRANGER else _project_at(path)
    hidden = status == 404 and project and not may(actor, Right.VIEW, project) and not _is_own_job(actor, path)
    if hidden or status in (401, 403):
        record_refusal(actor, action, target=f"{method} {path}" if method else path, project=project, status=status)


def _asker(request: HttpRequest) -> Actor:
    if isinstance(actor := getattr(request, "auth", None), Actor):
        return actor
    user = getattr(request, "user", None)
    return Actor.of(user, address_of(request)) if isinstance(user, User) else stranger(address_of(request))


def _project_at(path: str) -> Project | None:
    if not (found := _SUBJECT.match(path)):
        return None
    return Project.objects.filter(**({"jobs": found[1]} if found[1] else {"slug": found[2]})).first()


def _is_own_job(actor: Actor, path: str) -> bool:
    return f"/jobs/{actor.job_id}/" in f"{path}/"
