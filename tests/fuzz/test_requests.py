"""What the server reads from a request's headers and query."""

from base64 import b64encode
from urllib.parse import quote

from hypothesis import strategies as st

from tests.fuzz.harness import damaged, fuzz, no_hang
from tests.volumes.conftest import data, door, host, root  # noqa: F401


def test_cursors_and_ranges(api, data):  # noqa: F811
    data.put("a", b"0123456789")
    job = api.owner.submit()
    inner = damaged("p=5", "o=1&r=1&p=a", longest=5_000).map(lambda text: b64encode(text.encode()).decode())

    @fuzz(st.sampled_from(["/jobs", f"/jobs/{job}/outputs", "/nodes"]), inner | damaged("cD01", longest=300))
    def of_a_list(route, cursor):
        with no_hang():
            reply = api.owner.get(f"{route}?cursor={quote(cursor)}")
        assert reply.status_code == 200 or reply.json()["errors"][0]["field"] == "cursor"

    @fuzz(damaged("3061", longest=300), damaged("bytes=4-", longest=5_000), examples=15)
    def of_a_volume(cursor, wanted):
        assert data.ask("GET", "files", cursor=cursor).status_code in (200, 400)
        reply = data.get("a", Range=wanted.encode().decode("latin-1"))
        if reply.status_code != 416:
            start = int(reply["Content-Range"][6:].partition("-")[0]) if reply.status_code == 206 else 0
            assert b"".join(reply.streaming_content) == b"0123456789"[start:]

    of_a_list()
    of_a_volume()
