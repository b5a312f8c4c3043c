"""Every error leaves as an RFC 9457 problem document."""

import logging
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent
from django.db import InterfaceError, OperationalError
from django.http import Http404, JsonResponse, UnreadablePostError
from rest_framework import exceptions

from portal.config.request_ids import current_id
from portal.identity.rates import RateLimited
from projects.errors import Invalid, NotFound, Refusal, TooLarge, Unauthenticated

log = logging.getLogger(__name__)

_CODES = {400: "invalid", 401: "unauthenticated", 403: "forbidden", 404: "not_found"}


def problem(refusal: Refusal) -> JsonResponse:
    document = {
        "type": "about:blank",
        "title": HTTPStatus(refusal.status).phrase,
        "status": refusal.status,
        "code": refusal.code,
        "detail": str(refusal),
        "errors": [{"field": field, "message": message} for field, message in refusal.errors if field],
        **refusal.details,
    }
    if refusal.status == HTTPStatus.INTERNAL_SERVER_ERROR and (request_id := current_id()):
        # In the sentence too, since that is all that older clients and agents show.
        document |= {"request_id": request_id, "detail": f"{refusal} Its request id is {request_id}."}
    response = JsonResponse(document, status=refusal.status, content_type="application/problem+json")
    if refusal.status == HTTPStatus.UNAUTHORIZED:
        response["WWW-Authenticate"] = "Bearer"
    if isinstance(refusal, RateLimited):
        response["Retry-After"] = refusal.retry_after_s
        if refusal.per_minute:
            response["RateLimit-Limit"], response["RateLimit-Remaining"] = refusal.per_minute, 0
    return response


def handle_exception(error: Exception, context: Any = None) -> JsonResponse:
    return problem(_as_refusal(error))


def _as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case exceptions.NotAuthenticated():
            return Unauthenticated("Send `Authorization: Bearer TOKEN`. Make a token on the portal's Tokens page.")
        case exceptions.ValidationError():
            return Invalid.of(_flatten(error.detail, ""))
        case exceptions.UnsupportedMediaType():
            fix = "Send `Content-Type: application/json`, or `application/yaml` for a job file."
            return _other(error.status_code, error.default_code, f"{error.detail} {fix}")
        case exceptions.APIException():
            return _other(error.status_code, _CODES.get(error.status_code, error.default_code), str(error.detail))
        case Http404():
            return NotFound("There is no such thing here.")
        case RequestDataTooBig() | TooManyFieldsSent():
            return TooLarge("The request has more than 1 MiB or 1,000 parameters.")
        case UnreadablePostError():
            return Invalid("The request was cut off. Send it again.")
        case OperationalError() | InterfaceError():
            log.warning("The database cannot be reached: %s", error)
            return _other(503, "unavailable", "The database cannot be reached. Try again shortly.")
    log.error("A request failed", exc_info=error)
    return _other(500, "server_error", "GPUyard failed, through a fault of its own. The server's log has the cause.")


def _other(status: int, code: str, message: str) -> Refusal:
    refusal = Refusal(message)
    refusal.status, refusal.code = status, code
    return refusal


def _flatten(detail: Any, field: str) -> Iterator[tuple[str, str]]:
    if isinstance(detail, dict):
        for key, inner in detail.items():
            yield from _flatten(inner, field if key == "non_field_errors" else f"{field}.{key}".lstrip("."))
    elif isinstance(detail, list):
        for inner in detail:
            yield from _flatten(inner, field)
    else:
        yield field, str(detail)
