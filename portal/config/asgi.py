"""HTTP goes through Django's WSGI handler on fixed thread pools, which is much faster than its ASGI handler."""

import os
import re
import sys
from functools import partial
from typing import Any

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.config.settings")
django.setup()

from a2wsgi import WSGIMiddleware  # noqa: E402
from django.conf import settings  # noqa: E402
from django.core.handlers.wsgi import WSGIHandler  # noqa: E402
from django.urls import get_resolver  # noqa: E402

from agents.protocol import URL_PREFIX  # noqa: E402
from portal.config.memory import settle_memory, share_one_heap  # noqa: E402
from portal.config.proxies import believing  # noqa: E402
from portal.config.request_ids import identify_sockets  # noqa: E402
from portal.config.small_requests import is_small, serve_whole  # noqa: E402
from portal.config.stalls import serve_unless_stalled  # noqa: E402
from portal.config.startup import begin_heartbeat, require_keys, require_ledger_s_currency  # noqa: E402
from portal.identity.origins import own_pages_only  # noqa: E402
from portal.live.routing import sockets  # noqa: E402
from portal.roles.membership import join  # noqa: E402
from portal.safety.verdict import require_safety  # noqa: E402
from portal.workers.watchdog import begin_watchdog  # noqa: E402

share_one_heap()
require_safety()
require_keys()
require_ledger_s_currency()
get_resolver().check()  # Import every view now, and not during the first request.
_handler: Any = WSGIHandler()
# Pools of their own keep slow transfers from starving pages, and both from starving the agents' syncs.
_syncs, _gate, _agents_transfers, _transfers, _volumes, _sign_on, _everything_else = (
    WSGIMiddleware(_handler, workers=workers) for workers in (6, 4, 12, 12, 8, 4, 12)
)
_sockets = identify_sockets(own_pages_only(sockets))
settle_memory()
sys.setswitchinterval(0.001)  # Behind a page or a quote that computes, a sync waits this long after each statement.
join("web")
begin_heartbeat(_syncs.executor)
begin_watchdog()


async def _dispatch(scope: Any, receive: Any, send: Any) -> None:
    if scope["type"] == "websocket":
        await _sockets(scope, receive, send)
    elif scope["type"] == "http" and _has_small_reply(scope) and is_small(scope):
        await serve_unless_stalled(partial(serve_whole, _pool_for(scope["path"])), scope, receive, send)
    elif scope["type"] == "http":
        await serve_unless_stalled(_pool_for(scope["path"]), scope, receive, send)
    else:
        await _everything_else(scope, receive, send)


def _has_small_reply(scope: Any) -> bool:
    """The API streams only in answer to a GET."""
    return bool(scope["method"] == "POST" and scope["path"].startswith(("/api/", URL_PREFIX)))


def _pool_for(path: str) -> WSGIMiddleware:
    if path.startswith("/gateway/"):
        return _gate
    if path.startswith("/sign-on/"):
        return _sign_on  # These wait on the provider, which may hang.
    if path.endswith(("/upload", "/uploads", "/download", "/outputs")) or "/outputs/" in path:
        return _agents_transfers if path.startswith(URL_PREFIX) else _transfers
    if re.search(r"/(volumes|datasets)/[^/]+/", path) and not path.startswith(URL_PREFIX):
        return _volumes  # These wait on a host's storage, which may hang.
    return _syncs if path.startswith(URL_PREFIX) else _everything_else


application = believing(settings.GPUYARD_TRUSTED_PROXIES, _dispatch)
