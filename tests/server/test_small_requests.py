import asyncio

import pytest
from a2wsgi import WSGIMiddleware

from portal.config.small_requests import MOST_BYTES, is_small, serve_whole


def echo(environ, start_response):
    start_response("201 Created", [("X-Path", environ["PATH_INFO"])])
    yield from (b"got ", environ["wsgi.input"].read())


def served(*messages):
    sent, coming = [], iter(messages)
    scope = {"type": "http", "method": "POST", "path": "/a", "query_string": b"", "http_version": "1.1", "headers": []}

    async def receive():
        if (message := next(coming, None)) is None:
            raise TimeoutError
        return message

    async def send(message):
        sent.append(message)

    asyncio.run(serve_whole(WSGIMiddleware(echo, workers=1), scope, receive, send))
    return sent


def test_a_body_in_pieces_arrives_whole_and_half_a_one_not_at_all():
    half = {"type": "http.request", "body": b"a", "more_body": True}
    head, body = served(half, {"type": "http.request", "body": b"b"})
    assert (head["status"], head["headers"], body["body"]) == (201, [(b"x-path", b"/a")], b"got ab")
    assert served(half, {"type": "http.disconnect"}) == []
    assert served(half)[0]["status"] == 408


@pytest.mark.parametrize(("length", "small"), [(MOST_BYTES, True), (MOST_BYTES + 1, False), ("", False), (-1, False)])
def test_only_a_known_small_length_is_read_ahead(length, small):
    assert is_small({"headers": [(b"content-length", str(length).encode())]}) is small
