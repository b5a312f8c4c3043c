"""Error pages. They are drawn without the request, so they need neither the session nor the database."""

from django.core.exceptions import RequestDataTooBig
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string

from portal.config.request_ids import current_id

_TITLES = {403: "Not allowed", 404: "Not found", 413: "Too large", 500: "Something went wrong"}


def error_page(status: int, message: str) -> HttpResponse:
    context = {"status": status, "title": _TITLES.get(status, "That did not work"), "message": message}
    context["request_id"] = current_id()
    return HttpResponse(render_to_string("portal/error.html", context), status=status)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, RequestDataTooBig):
        return error_page(413, "A form holds at most 1 MiB. Go back and shorten it.")
    return error_page(400, "The request is malformed, or uses a host name that GPUYARD_ALLOWED_HOSTS does not list.")


def forbidden(request: HttpRequest, exception: Exception) -> HttpResponse:
    return error_page(403, "Your account cannot do this.")


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    return error_page(404, "There is no page at this address.")


def server_error(request: HttpRequest) -> HttpResponse:
    return error_page(500, "GPUyard failed, through a fault of its own. The server's log has the cause.")


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    return error_page(403, "The form has expired, or cookies are blocked. Go back, reload the page and send it again.")
