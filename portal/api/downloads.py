"""Exports: each is streamed, and leaves an audit record."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from django.http import HttpRequest, StreamingHttpResponse
from django.utils import timezone
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes

from billing.exports.export import Export, file_of_rows
from portal.config.stalls import while_wanted
from projects.actor import Actor
from projects.audit import record
from projects.models import Project

FILES = {(200, "text/csv"): OpenApiTypes.STR, (200, "application/json"): OpenApiTypes.ANY}


def as_file(name: str, format: str, columns: Sequence[str], rows: Iterator[dict[str, Any]]) -> Export:
    return file_of_rows(f"gpuyard-{name}-{timezone.localdate()}", format, columns, rows)


def audited_export(
    request: HttpRequest, actor: Actor, action: str, file: Export, scope: object, query: Mapping[str, Any]
) -> StreamingHttpResponse:
    asked = {name: str(value) for name, value in query.items() if value not in (None, "")}
    record(actor, action, target=file.file_name, project=scope if isinstance(scope, Project) else None, query=asked)
    response = StreamingHttpResponse(while_wanted(request.META, file.chunks), content_type=file.content_type)
    response["Content-Disposition"] = content_disposition_header(True, file.file_name) or ""
    return response
