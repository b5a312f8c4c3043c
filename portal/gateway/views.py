"""What the proxy asks the portal."""

from collections import deque
from datetime import timedelta

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.http.response import HttpResponseBase
from django.urls import path
from django.utils import timezone
from django.utils.crypto import constant_time_compare
from django.views.decorators.http import require_GET

from portal.gateway import gate
from portal.gateway.key import KEY_HEADER, KEY_IN_HEADER, proxy_key
from portal.gateway.routes import Routes, current_routes
from scheduler.control import health
from scheduler.gateway.endpoints import confirm_routes

_recent: deque[Routes] = deque(maxlen=8)
_REMEMBERED = timedelta(seconds=5)


@require_GET
def routes(request: HttpRequest, key: str) -> HttpResponseBase:
    _require_proxy(request, key)
    return JsonResponse(_current(request).config)


@require_GET
def applied(request: HttpRequest, key: str, digest: str) -> HttpResponseBase:
    _require_proxy(request, key)
    # Another web process may be the one that serves the routes, so what this one remembers can be from long ago.
    since = timezone.now() - _REMEMBERED
    known = [it for it in _recent.copy() if it.digest == digest and it.as_of > since] or [_current(request)]
    if known[-1].digest == digest:
        confirm_routes(known[-1].member_ids, as_of=known[-1].as_of)
    health.note_working(health.GATEWAY)
    return HttpResponse()


@require_GET
def ask_gate(request: HttpRequest, key: str, job_id: int | None = None) -> HttpResponseBase:
    _require_proxy(request, key)
    return gate.answer(request, job_id)


def _current(request: HttpRequest) -> Routes:
    found = current_routes(request.build_absolute_uri(f"/gateway/{KEY_IN_HEADER}"))
    _recent.append(found)
    return found


def _require_proxy(request: HttpRequest, key: str) -> None:
    shown = request.headers.get(KEY_HEADER, "") if key == KEY_IN_HEADER else key
    if not constant_time_compare(shown, proxy_key(settings.SECRET_KEY)):
        raise Http404


urlpatterns = [
    path("<str:key>/routes", routes),
    path("<str:key>/applied/<str:digest>", applied),
    path("<str:key>/gate", ask_gate),
    path("<str:key>/gate/<int:job_id>", ask_gate),
]
