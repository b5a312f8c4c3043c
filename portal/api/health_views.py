from django.db import Error as DatabaseError
from django.http import HttpRequest, JsonResponse

from portal.roles import roster
from portal.roles.models import Role
from scheduler.control.health import why_not_ready

_ROLES = [*Role.values, roster.GATEWAY]


def alive(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok"})


def ready(request: HttpRequest) -> JsonResponse:
    """With `role`, it answers for that role alone. A load balancer asks for `web`, which needs no other process."""
    role = request.GET.get("role")
    if role is not None and role not in _ROLES:
        return JsonResponse({"status": "unknown role", "detail": f"The roles are {', '.join(_ROLES)}."}, status=400)
    try:
        why = roster.why_not_served(role) if role else why_not_ready()
    except DatabaseError:
        why = "The database cannot be reached."
    return JsonResponse({"status": "not ready", "detail": why}, status=503) if why else JsonResponse({"status": "ok"})
