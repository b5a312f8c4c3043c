import json
from typing import IO, Any

from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import BaseParser

from projects.errors import Invalid, quoted
from scheduler.jobs.jobfile import MAX_DEPTH, read_job_file


class JsonParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        too_deep = Invalid(f"The request is nested more than {MAX_DEPTH} levels deep.")
        try:
            document = json.loads(stream.read(), object_pairs_hook=_without_repeats)
        except RecursionError:
            raise too_deep from None
        except ValueError as error:
            raise Invalid(f"The request is not valid JSON: {error}.") from None
        level = [document]
        for _ in range(MAX_DEPTH):
            level = [item for value in level for item in _children(value)]
        if level:
            raise too_deep
        return document


class JobFileParser(BaseParser):
    media_type = "application/yaml"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        return read_job_file(stream.read())


class UnreadArchive(BaseParser):
    """With a session, the CSRF check looks for a form in the body. This leaves the body for the view to stream."""

    media_type = "application/gzip"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        return {}


class AlwaysJson(DefaultContentNegotiation):
    """A route has one kind of reply, so no Accept header is a reason to refuse."""

    def select_renderer(self, request: Any, renderers: Any, format_suffix: str | None = None) -> Any:
        return renderers[0], renderers[0].media_type


def _children(value: Any) -> Any:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise Invalid(f"The request repeats the key {quoted(key)}. Keep one of the two.")
        mapping[key] = value
    return mapping
