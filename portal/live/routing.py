from channels.routing import URLRouter
from channels.sessions import SessionMiddlewareStack
from django.urls import re_path

from portal.live.changes import ChangesSocket
from portal.live.logs import LogSocket, NoSuchSocket
from portal.live.sessions import session_socket

router = URLRouter(
    [
        re_path(r"^ws/jobs/(?P<job_id>[0-9]{1,18})/logs$", LogSocket.as_asgi()),
        re_path(r"^ws/jobs/(?P<job_id>[0-9]{1,18})/session$", session_socket),  # type: ignore[arg-type]
        re_path(r"^ws/changes$", ChangesSocket.as_asgi()),
        re_path("", NoSuchSocket.as_asgi()),
    ]
)
sockets = SessionMiddlewareStack(router)
