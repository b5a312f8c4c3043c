"""The proxy asks here about every request. It passes the request on after a 200, and any other reply back."""

import re
import time
from dataclasses import dataclass, replace
from functools import lru_cache
from urllib.parse import parse_qs, unquote, urlencode

from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.http.response import HttpResponseBase
from django.template.loader import render_to_string
from django.urls import reverse

from agents.protocol import STAY_HEADER
from portal.api.problems import handle_exception
from portal.gateway.origins import job_at
from portal.gateway.passes import ENTRANCE, LIFE_S, Pass, cookie_name
from portal.gateway.stays import stamp_for
from portal.identity.headers import with_its_style_sheet
from portal.identity.refusals import note_refusal
from portal.identity.tokens import actor_for_session, actor_for_token, bearer_token
from projects.actor import Actor
from projects.errors import Forbidden, NotFound, Refusal, Unauthenticated
from projects.trail.refusals import stranger
from scheduler.errors import AlreadyEnded, NotServing
from scheduler.gateway.access import require_calling
from scheduler.gateway.keys import notebook_token
from scheduler.gateway.notebooks import note_activity
from scheduler.gateway.queries import is_notebook, serves
from scheduler.jobs.models import Job
from scheduler.jobs.queries import get_job
from scheduler.jobs.states import State

USER_HEADER = "X-GPUyard-User"
TRUST_S = 3  # A right that is taken away lasts at most so much longer.
RETRY_S = 2


@dataclass(frozen=True, slots=True)
class _Asked:
    """The request that the proxy holds."""

    request: HttpRequest
    method: str
    origin: str
    host: str
    uri: str

    @classmethod
    def of(cls, request: HttpRequest) -> "_Asked":
        method, scheme, host, uri = (
            request.headers.get(f"X-Forwarded-{part}", "") for part in ("Method", "Proto", "Host", "Uri")
        )
        scheme = "https" if scheme in ("https", "wss") else "http"
        return cls(request, method, f"{scheme}://{host}".lower(), host, uri)

    @property
    def is_for_a_page(self) -> bool:
        return self.method == "GET" and "text/html" in self.request.headers.get("Accept", "")


@dataclass
class _RefusedTo(Exception):
    actor: Actor
    refusal: Refusal


def answer(request: HttpRequest, routed_job_id: int | None) -> HttpResponseBase:
    """`routed_job_id` is the job that the proxy would send the request to, if it has an endpoint."""
    asked = _Asked.of(request)
    try:
        response: HttpResponseBase = _admit(asked, routed_job_id)
    except Refusal as refusal:
        response = _refuse(asked, refusal)
    except Exception as error:
        response = handle_exception(error)
    # Django would log each request to a job that is still starting as an error.
    vars(response)["_has_been_logged"] = True
    response["Cache-Control"] = "no-store"
    return response


def _admit(asked: _Asked, routed_job_id: int | None) -> HttpResponse:
    site_id = job_at(asked.host)
    in_path = re.match(r"/jobs/([0-9]{1,18})(?=[/?]|$)", asked.uri)
    if not (job_id := site_id or (int(in_path[1]) if in_path else None)):
        raise NotFound("This is GPUyard's gateway. A job's address is on its page in the portal.")
    if site_id and asked.uri.startswith(f"{ENTRANCE}?"):
        return _swap_ticket(asked, job_id)
    if "Service-Worker" in asked.request.headers:
        raise Forbidden("A job cannot install a service worker, which would outlive it.")

    token = bearer_token(asked.request.headers.get("Authorization", ""))
    # Jobs share the origin of the plain address, so no cookie counts there, and no browser can show their pages.
    cookie = asked.request.COOKIES.get(cookie_name(job_id)) if site_id and not token else None
    if cookie:
        _require_own_origin(asked)
    try:
        job, username, stamp = _job_and_user(job_id, token, cookie, time.time() // TRUST_S)
    except _RefusedTo as refused:
        _note(asked, job_id, refused.actor, refused.refusal)
        raise refused.refusal from None
    except Unauthenticated as refusal:
        if site_id and not token and asked.is_for_a_page and settings.GPUYARD_PUBLIC_URL:
            back = f"{reverse('open-job', args=[job_id])}?{urlencode({'path': asked.uri})}"
            return HttpResponseRedirect(settings.GPUYARD_PUBLIC_URL + back)
        _note(asked, job_id, stranger(None), refusal)
        raise
    if routed_job_id != job_id:
        raise _why_unrouted(job)

    response = HttpResponse(headers={USER_HEADER: username, STAY_HEADER: stamp})
    if is_notebook(job):
        response["Authorization"] = f"token {notebook_token(job_id)}"
        if asked.method != "GET" and "/api/contents" in unquote(asked.uri):
            note_activity(job)  # A tab that is merely open only reads.
    return response


@lru_cache(maxsize=4096)
def _job_and_user(job_id: int, token: str | None, cookie: str | None, _period: float) -> tuple[Job, str, str]:
    browser = Pass.unseal("cookie", cookie, job_id) if cookie else None
    actor = actor_for_token(token) if token else actor_for_session(browser.session_key) if browser else None
    if actor is None:
        raise Unauthenticated("Send a GPUyard token as `Authorization: Bearer TOKEN`, or open the job from the portal.")
    try:
        require_calling(actor, job := get_job(actor, job_id))
    except Refusal as refusal:
        raise _RefusedTo(actor, refusal) from None
    return job, actor.name, stamp_for(job_id, actor.name, actor.token_id, browser.session_key if browser else None)


def _note(asked: _Asked, job_id: int, actor: Actor, refusal: Refusal) -> None:
    # The proxy has shown its key, and writes this header itself.
    address = asked.request.headers.get("X-Forwarded-For", "").rpartition(",")[2].strip()
    note_refusal(replace(actor, address=address or None), "gateway.refused", f"/jobs/{job_id}", refusal.status)


def _swap_ticket(asked: _Asked, job_id: int) -> HttpResponse:
    ticket = Pass.unseal("ticket", parse_qs(asked.uri.partition("?")[2]).get("ticket", [""])[0], job_id)
    if ticket is None:
        raise Unauthenticated("This link has expired. Open the job from the portal again.")
    response = HttpResponseRedirect(asked.origin + ticket.path)
    response.set_cookie(
        cookie_name(job_id),
        replace(ticket, path="/").seal("cookie"),
        max_age=LIFE_S["cookie"],
        secure=asked.origin.startswith("https:"),
        httponly=True,
        samesite="Lax",
    )
    return response


def _require_own_origin(asked: _Asked) -> None:
    """A browser also sends the cookie when another job's page asks it to. Only a plain link may come from there."""
    headers = asked.request.headers
    follows_a_link = asked.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
    from_elsewhere = headers.get("Sec-Fetch-Site") in ("same-site", "cross-site") and not follows_a_link
    if from_elsewhere or headers.get("Origin", asked.origin).lower() != asked.origin:
        raise Forbidden("Only the job's own pages can send it requests.")


def _why_unrouted(job: Job) -> Refusal:
    if not serves(job):
        return NotFound(f"Job {job.pk} serves no port. Give it one with `port:` in its job file.")
    if job.has_ended:
        return AlreadyEnded(f"Job {job.pk} has ended. {job.message}")
    if job.state == State.RUNNING and not job.is_service:
        program = "JupyterLab has not started" if is_notebook(job) else "nothing answers on its port"
        return NotServing(f"Job {job.pk} runs, but {program} yet. If this lasts, see its log.")
    return NotServing(f"Job {job.pk} does not take requests yet. It is {job.state}. {job.message}")


def _refuse(asked: _Asked, refusal: Refusal) -> HttpResponseBase:
    waits = isinstance(refusal, NotServing)
    response: HttpResponseBase
    if asked.is_for_a_page:
        context = {"message": str(refusal), "retry_s": RETRY_S if waits else 0, "portal": settings.GPUYARD_PUBLIC_URL}
        page = HttpResponse(render_to_string("gateway/refusal.html", context), status=refusal.status)
        response = with_its_style_sheet(page)
    else:
        response = handle_exception(refusal)
    if waits:
        response["Retry-After"] = RETRY_S
    return response
