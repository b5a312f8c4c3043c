"""Forecasts on the job and queue pages, and the page of their accuracy."""

from marketplace.quoting.worker import Worker
from scheduler.control.tick import tick
from tests.server.quoting import ask, fill


def text_of(response):
    assert response.status_code == 200
    return " ".join(response.content.decode().split())


def test_a_quoted_job_shows_its_forecast_and_its_quote_only_to_its_project(api, web, host):
    fill(api, host, gpus=8, time_limit="3h")
    job = {"command": "true", "name": "<b>train</b>", "resources": {"gpus": 1}, "time_limit": "1h"}
    quote = ask(api.owner, **job)
    job_id = api.owner.create(f"/jobs?quote={quote['id']}", **job)["id"]
    tick()
    Worker().refresh()
    page = text_of(web.viewer.get(f"/jobs/{job_id}/"))
    expected = f"about {float(quote['as_written']['cost']['expected']):.2f}"
    for words in ("In about 3 h", "In about 4 h", "from time limits", "Its quote said", expected):
        assert words in page
    assert "In about 3 h" in text_of(web.owner.get("/queue/"))
    own, others = (text_of(each.get("/queue/accuracy/?days=nonsense")) for each in (web.owner, web.outsider))
    assert "&lt;b&gt;train" in own
    assert "train" not in others
    assert "1 job of all projects in 30 days" in others


def test_a_notebook_s_time_limit_is_not_called_its_likely_finish(api, web, host):
    jobs = [api.owner.submit(time_limit="2h", **keys) for keys in ({"scenario": "notebook", "command": None}, {})]
    for job in jobs:
        host.start(job)
    Worker().refresh()
    notebook, batch = (text_of(web.owner.get(f"/jobs/{job}/")) for job in jobs)
    assert ("Reaches its time limit" in notebook, "Likely finish" in notebook) == (True, False)
    assert "Likely finish" in batch
