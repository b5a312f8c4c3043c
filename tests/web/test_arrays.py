import io

import pytest
from PIL import Image

from tests.support.arrays import run_tasks
from tests.web.reading import Page


def drawn(mode="RGB", colour="red", kind="PNG"):
    file = io.BytesIO()
    Image.new(mode, (960, 540), colour).save(file, kind)
    return file.getvalue()


def frames_on(web, path):
    return {image["alt"]: image["src"] for image in Page(web.owner.get(path)).find("img") if image.get("alt")}


@pytest.fixture
def render(api, host):
    job = api.owner.submit(frames="1-3", retries=0)
    run_tasks(host, job, failing={2}, files=lambda index: {"notes.txt": b"x", "frame.png": drawn()})
    return job


def test_the_job_page_shows_finished_frames_and_a_retry_fills_the_gap(web, host, render):
    assert list(frames_on(web, f"/jobs/{render}/")) == ["Frame 1", "Frame 3"]
    assert b"task 2" in web.owner.get(f"/jobs/{render}/tasks/?state=failed").content

    retry = int(web.owner.post(f"/jobs/{render}/retry/").url.split("/")[2])
    assert b"has no failed task" in web.owner.post(f"/jobs/{render}/retry/", follow=True).content
    run_tasks(host, retry, files=lambda index: {"frame.png": drawn(colour="blue")})
    for path in (f"/jobs/{render}/", f"/jobs/{retry}/", f"/jobs/{render}/tasks/"):
        frames = frames_on(web, path)
        assert list(frames) == ["Frame 1", "Frame 2", "Frame 3"]
    picture = Image.open(io.BytesIO(web.owner.get(frames["Frame 2"]).content))
    assert picture.size == (480, 270)
    assert picture.getpixel((9, 9)) == pytest.approx((0, 0, 255), abs=3)


@pytest.mark.parametrize(
    ("name", "content", "level"),
    [
        ("a.png", drawn("I;16", 32_896), 128),
        ("a.JPG", drawn("L", 128, "JPEG"), 128),
        ("a.tga", drawn("RGBA", "white", "TGA"), 255),
        ("a.png", b"<svg onload='alert(1)'/>", None),
        ("a.png", drawn()[:200], None),
    ],
    ids=["16 bits", "grey", "alpha", "not a picture", "cut short"],
)
def test_a_preview_is_drawn_anew_or_refused(api, web, host, name, content, level):
    job = api.owner.submit(frames="7")
    run_tasks(host, job, files=lambda index: {name: content})
    reply = web.owner.get(frames_on(web, f"/jobs/{job}/")["Frame 7"])
    if level is None:
        assert (reply.status_code, b"cannot be read as a picture" in reply.content) == (404, True)
    else:
        assert Image.open(io.BytesIO(reply.content)).getpixel((0, 0))[0] == pytest.approx(level, abs=3)


def test_the_menu_counts_a_notice_until_it_has_been_seen(web, render):
    badge = b'ms-auto">1</span>'
    assert badge in web.owner.get("/jobs/").content
    assert b"1 of 3 tasks failed" in web.owner.get("/notices/").content
    assert badge not in web.owner.get("/jobs/").content
