"""The agent protocol. These are plain Django views, since a sync is the server's most frequent request."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from django.http import FileResponse, HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods
from pydantic import ValidationError

from agents import journal
from agents.protocol import (
    MAX_MESSAGE_BYTES,
    ClusterReport,
    EnrolRequest,
    FencesRequest,
    LogBatch,
    Message,
    SealingKey,
    SurveyReport,
    SyncRequest,
    VolumeKey,
)
from portal.api.base import content_length
from portal.api.job_views import file_reply
from portal.api.problems import handle_exception
from portal.gateway import stays
from portal.identity.tokens import address_of, bearer_token
from projects.errors import Invalid, NotFound, TooLarge
from scheduler.control.sync import live_member, sync_node
from scheduler.costs.storage import order_surveys, record_survey
from scheduler.gateway.notebook_files import pack_files
from scheduler.gateway.queries import is_notebook
from scheduler.inventory.kubernetes import record_report
from scheduler.inventory.models import Agent
from scheduler.inventory.queries import agent_for_token
from scheduler.inventory.services import enrol_agent
from scheduler.isolation.fences import fences_for
from scheduler.isolation.sealing import sealing_key
from scheduler.jobs.logs import append_lines
from scheduler.jobs.outputs import store_output
from scheduler.volumes.mounts import key_for

M = TypeVar("M", bound=Message)
_Handler = Callable[..., HttpResponseBase | Message]


def _route(method: str) -> Callable[[_Handler], Callable[..., HttpResponseBase]]:
    def decorate(handler: _Handler) -> Callable[..., HttpResponseBase]:
        @wraps(handler)
        def view(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            try:
                reply = handler(request, **arguments)
            except Exception as error:
                return handle_exception(error)
            if isinstance(reply, Message):
                return HttpResponse(reply.model_dump_json(), content_type="application/json")
            return reply

        return csrf_exempt(require_http_methods([method])(view))

    return decorate


@_route("POST")
def enrol(request: HttpRequest) -> Message:
    asked = _read(request, EnrolRequest, limit=4096)
    server_url = request.build_absolute_uri("/")
    return enrol_agent(
        token=asked.token,
        name=asked.name,
        kubernetes=asked.kubernetes,
        server_url=server_url,
        address=address_of(request),
    )


@_route("POST")
def cluster(request: HttpRequest) -> Message:
    return record_report(_agent(request), _read(request, ClusterReport))


@_route("POST")
def sync(request: HttpRequest) -> Message:
    agent, report = _agent(request), _read(request, SyncRequest)
    journal.ids.set({**journal.ids.get(), "node": report.node})  # Until the request ends, so that an error has it too.
    reply = sync_node(agent, report, server_url=request.build_absolute_uri("/"))
    return reply.model_copy(update={"lapsed_stays": stays.lapsed(report.door.stays if report.door else ())})


@_route("POST")
def logs(request: HttpRequest, member_id: int) -> Message:
    return append_lines(live_member(_agent(request), member_id), _read(request, LogBatch))


@_route("GET")
def upload(request: HttpRequest, member_id: int) -> HttpResponseBase:
    attempt = live_member(_agent(request), member_id).attempt
    if is_notebook(attempt.job) and attempt.number > 1:
        return FileResponse(pack_files(attempt.job)[0], content_type="application/octet-stream")
    folder = (attempt.task.revision or attempt.job).upload
    if folder is None:
        raise NotFound("This job has no uploaded folder.")
    return file_reply(folder.file, "upload.tar.gz")


@_route("POST")
def volume_key(request: HttpRequest, member_id: int, name: str) -> Message:
    return VolumeKey(key=key_for(live_member(_agent(request), member_id), name))


@_route("PUT")
def outputs(request: HttpRequest, member_id: int) -> HttpResponseBase:
    store_output(live_member(_agent(request), member_id), request.GET.get("path", ""), request, content_length(request))
    return HttpResponse(status=204)


@_route("POST")
def surveys(request: HttpRequest) -> Message:
    return order_surveys(_agent(request))


@_route("POST")
def sizes(request: HttpRequest) -> HttpResponseBase:
    record_survey(_agent(request), _read(request, SurveyReport))
    return HttpResponse(status=204)


@_route("POST")
def fences(request: HttpRequest) -> Message:
    return fences_for(_agent(request), _read(request, FencesRequest).projects, request.build_absolute_uri("/"))


@_route("POST")
def member_key(request: HttpRequest, member_id: int) -> Message:
    return SealingKey(key=sealing_key(live_member(_agent(request), member_id)))


def _agent(request: HttpRequest) -> Agent:
    return agent_for_token(bearer_token(request.headers.get("Authorization", "")) or "")


def _read(request: HttpRequest, message: type[M], limit: int = MAX_MESSAGE_BYTES) -> M:
    if content_length(request) > limit:
        raise TooLarge(f"This message has at most {limit:,} bytes.")
    try:
        return message.model_validate_json(request.read())
    except ValidationError as error:
        raise Invalid.of((".".join(map(str, fault["loc"])), fault["msg"]) for fault in error.errors()[:10]) from None


urlpatterns = [
    path("enrol", enrol),
    path("sync", sync),
    path("cluster", cluster),
    path("surveys", surveys),
    path("sizes", sizes),
    path("fences", fences),
    path("members/<int:member_id>/key", member_key),
    path("members/<int:member_id>/logs", logs),
    path("members/<int:member_id>/upload", upload),
    path("members/<int:member_id>/outputs", outputs),
    path("members/<int:member_id>/volumes/<slug:name>/key", volume_key),
]
