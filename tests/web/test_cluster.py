"""The cluster page, a node's page and the queue's, as their readers get them."""

import re
from datetime import timedelta

import pytest
from django.utils import timezone

from portal.web.cluster import grid
from projects.actor import SYSTEM
from projects.models import Team
from projects.services.projects import change_project
from scheduler.control.tick import tick
from scheduler.inventory.models import Device, Node
from scheduler.jobs.models import Job
from scheduler.telemetry.sampling import keep_history
from tests.server.conftest import clock  # noqa: F401
from tests.support.readings import readings
from tests.web.reading import Page, text_of


def cells(response, name):
    """A node's GPUs in the grid, each as its classes and its mark."""
    tile = re.search(rf'aria-label="{name}, .*?</a>', response.content.decode())[0]
    return [f"{css} {mark}".strip() for css, mark in re.findall(r'<i class="([^"]*)">([^<]*)</i>', tile)]


def drawn(response):
    return [
        link["aria-label"].partition(",")[0] for link in Page(response).find("a") if "tile" in link.get("class", "")
    ]


def node_url(name="gpu-1"):
    return f"/nodes/{Node.objects.get(name=name).pk}/"


def test_allocated_is_told_from_used_and_unknown_from_zero(web, api, host, clock):  # noqa: F811
    host.start(api.owner.submit(gpus=4))
    held = [gpu.index for gpu in Device.objects.filter(claimed_milli__gt=0)]
    assert held == [0, 1, 2, 3]
    host.sync(telemetry=readings(host, [1, 0.5, 0, None, 0, 0, 0, None], temperature_c=88))
    api.operator.post("/nodes/gpu-1/gpus/GPU-gpu-1-6/cordon", {"reason": "It rattles."})

    response = web.viewer.get("/cluster/?colour=load")
    assert cells(response, "gpu-1") == ["load4 100", "load3 50", "load0 0", "unknown ?", "free", "free", "out", "free"]
    for words in (
        "4 of 8 GPUs 3 free, 1 unavailable",
        "50% of allocated 1 held but idle , 1 not measured",
        "It rattles.",
    ):
        assert words in text_of(response)
    assert cells(web.viewer.get("/cluster/?colour=temperature"), "gpu-1")[2:5] == ["heat4 88", "unknown ?", "heat4 88"]
    text = text_of(web.viewer.get(node_url()))
    assert "Idle 0% 19.5 GiB of 79.6 GiB 88 °C Hot 300 W" in text
    assert "Unknown Unknown Unknown Unknown" in text

    clock.advance(31)
    response = web.viewer.get("/cluster/?colour=load")
    assert cells(response, "gpu-1")[:4] == ["unknown ?"] * 4
    assert "Really used Unknown" in text_of(response)


def test_fragmentation_counts_what_would_fit(web, api, add_host):
    for name in "abc":
        add_host(name, gpus=8, model=f"Model {name}")
    add_host("d", gpus=8)
    api.operator.post("/nodes/d/cordon")
    api.owner.submit(gpus=3, resources={"gpu_models": "a"})
    api.owner.submit(gpus=1, resources={"gpu_models": "b", "cpus": 64})
    tick()
    text = text_of(web.viewer.get("/cluster/"))
    assert "60% of free 12 of 20 on partly taken nodes" in text
    assert "1 GPU 13 jobs 2 GPUs 6 jobs 4 GPUs 3 jobs 8 GPUs 1 job" in text
    assert "7 free GPUs are stranded" in text
    assert "3 of 4 nodes 1 cordoned" in text


def test_a_shared_gpu_and_a_card_s_slices_count_by_their_parts(web, api, add_host):
    host = add_host("gpu-1", gpus=1)
    slices = [
        {"uuid": f"MIG-{n}", "index": 1, "model": "A100", "mig_profile": profile, "card": "GPU-card"}
        for n, profile in enumerate(["3g.40gb", "2g.20gb", "1g.10gb"])
    ]
    host.sync(inventory=host.inventory | {"gpus": [host.inventory["gpus"][0], *slices]})
    api.operator.change("/policy", share_gpus=True)
    api.owner.submit(gpus=0.25)
    api.owner.submit(resources={"mig": "3g.40gb"})
    tick()
    response = web.owner.get("/cluster/")
    shared, *cut = cells(response, "gpu-1")
    assert re.fullmatch(r"owner\d shared V", shared)
    assert cut == [shared.split()[0], "free", "free"]
    assert "0.75 of 2 GPUs" in text_of(response)
    assert "25% of it" in text_of(web.owner.get(node_url()))
    assert "Free GPUs 0.5 of 2 in the pool" in text_of(web.owner.get("/"))
    assert "on 0.68 of 2 working GPUs" in text_of(web.owner.get("/queue/"))


def test_filters_narrow_the_grid_and_a_large_pool_is_drawn_small(web, api, add_host, monkeypatch):
    busy = add_host("gpu-10", gpus=1, rack="r1")
    busy.start(api.owner.submit(gpus=1))
    busy.sync(telemetry=readings(busy, 0))
    add_host("gpu-2", gpus=1)
    add_host("old", gpus=1, model="<b>T4</b>")
    api.operator.post("/nodes/old/drain")
    for query, names in {
        "": ["old", "gpu-2", "gpu-10"],
        "name=GPU": ["gpu-2", "gpu-10"],
        "name=r1": ["gpu-10"],
        "model=<b>T4</b>": ["old"],
        "show=free": ["gpu-2"],
        "show=idle": ["gpu-10"],
        "show=attention": ["old"],
        "group=rack&colour=nonsense": ["gpu-10", "gpu-2", "old"],
        "show=nonsense": [],
        "name=%00": [],
    }.items():
        response = web.viewer.get(f"/cluster/?{query}")
        assert drawn(response) == names, query
        assert ("No node matches" in text_of(response)) == (not names)
        assert b"<b>T4" not in response.content

    monkeypatch.setattr(grid, "MOST_ROOMY", 2)
    assert cells(web.viewer.get("/cluster/?colour=load"), "gpu-10") == ["load0"]


def test_no_page_s_source_holds_anything_of_another_project_s_jobs(web, api, cast, host):
    change_project(actor=SYSTEM, project=cast.speech, team=Team.objects.create(slug="hidden-team"))
    api.operator.create("/queues", name="hidden-queue", projects=["speech"])
    keys = {"gpus": 4, "queue": "hidden-queue", "time_limit": "1h"}
    host.start(ended := api.outsider.submit(name="hidden-past", **keys))
    host.finish(ended)
    host.start(running := api.outsider.submit(name="hidden-run", **keys))
    waiting = api.outsider.submit(name="hidden-wait", **keys | {"gpus": 8})
    later = {"starts_at": (timezone.now() + timedelta(hours=9)).isoformat(), "duration": "1h"}
    api.operator.create("/reservations", project="speech", resources={"gpus": 2}, note="hidden-note", **later)
    tick()
    traces = [
        "hidden",
        "speech",
        "outsider",
        *(f"{path}{pk}" for pk in (ended, running, waiting) for path in ("/jobs/", "job-")),
    ]
    urls = ["/cluster/", "/cluster/?owner=x", node_url(), f"{node_url()}?glance", "/queue/", "/queue/?whose=all", "/"]
    for url in urls:
        for reader in (web.manager, web.auditor) if url == "/" else (web.manager, web.auditor, web.finance):
            source = reader.get(url).content.decode()
            found = [trace for trace in traces if trace in re.sub(r"(aria-)?hidden\b(?!-)", "", source)]
            assert found == [], url
        assert b"speech" in web.outsider.get(url).content, url
    assert cells(web.manager.get("/cluster/?owner=speech"), "gpu-1") == ["others"] * 4 + ["free"] * 4
    assert "Another project's job GPU 0, 1, 2, 3" in text_of(web.manager.get(node_url()))
    assert "hidden-past" in text_of(web.outsider.get(node_url()))
    text = text_of(web.manager.get("/queue/"))
    for words in ("Running Another project's job 4 GPUs", "Planned starts Another project's job 8 GPUs"):
        assert words in text
    assert "Reserved for another project 2 GPUs" in text


def test_an_operator_drains_and_returns_a_node_and_its_history_says_so(web, api, host):
    host.start(job := api.owner.submit(gpus=1))
    url, gpu = node_url(), Device.objects.get(index=7).pk
    assert "Running jobs: Select a valid choice" in text_of(web.operator.post(f"{url}drain/", {"within_s": "x"}), 400)
    drained = web.operator.post(f"{url}drain/", {"reason": "New fans", "within_s": 0, "next": "/cluster/?colour=load"})
    assert drained.url == "/cluster/?colour=load"
    tick()
    assert Job.objects.get(pk=job).reason == "drained"
    assert "Draining New fans 1 job left. Return" in text_of(web.operator.get("/cluster/"))
    assert web.operator.post(f"{url}return/", {"next": "//elsewhere.test/"}).url == url
    web.operator.post(f"{url}gpus/{gpu}/withdraw/")
    assert api.viewer.read("/nodes/gpu-1")["gpus"][7]["out_of_service"]
    web.operator.post(f"{url}gpus/{gpu}/return/")
    web.operator.post(f"{url}degrade/", {"degraded": ""})
    node = api.viewer.read("/nodes/gpu-1")
    assert (node["state"], node["degraded"], node["gpus"][7]["out_of_service"]) == ("ready", True, "")

    text = text_of(web.viewer.get(url))
    assert re.search(
        "GPU 7 was returned.*GPU 7 was taken out.*It was returned.*A drain began New fans.*It joined", text
    )
    assert "by operator" not in text
    assert "by operator" in text_of(web.auditor.get(url))


def test_a_node_s_page_has_its_links_and_its_past(web, add_host, clock):  # noqa: F811
    host = add_host("gpu-1", gpus=2, links=[["X", "NV12"], ["NV12", "X"]])
    assert "No readings in this period" in text_of(web.viewer.get(node_url()))
    for _ in range(10):
        clock.advance(15)
        host.sync(telemetry=readings(host, [0.2, 0.8]))
        keep_history()
    text = text_of(web.viewer.get(node_url()))
    assert "0 · NV12 1 NV12 ·" in text
    assert "50.00 80.00 20.00" in text
    text = text_of(web.viewer.get(f"{node_url()}?gpu=GPU-gpu-1-1&span=nonsense"))
    assert ("History of GPU 1" in text, "80.00" in text, "20.00" in text) == (True, True, False)


def test_the_queue_numbers_jobs_among_everyone_s(web, api, host):
    host.start(api.outsider.submit(gpus=8, time_limit="2h"))
    api.outsider.submit(gpus=8)
    api.owner.submit(gpus=8, name="mine")
    api.teammate.submit(gpus=8, name="theirs")
    tick()
    lists = {whose: text_of(web.owner.get(f"/queue/?whose={whose}")) for whose in ("", "all", "mine")}
    rows = ("2 Another project's job", "1 mine", "3 theirs")  # Fair share puts the project that has had nothing first.
    assert {whose: [row in text for row in rows] for whose, text in lists.items()} == {
        "": [True, True, True],
        "all": [False, True, True],
        "mine": [False, True, False],
    }
    assert "1st in line: mine" in lists[""]
    assert "1 job on 8 of 8 working GPUs" in lists[""]


@pytest.mark.parametrize(
    ("quotas", "row"),
    [
        ([{"team": "research", "guarantee": 2}], "2 5 3"),
        ([{"project": "vision", "guarantee": 6}], "6 5 –"),
        ([{"team": "research", "guarantee": 4, "gpu_model": it} for it in ("H100", "T4")], "8 5 1"),
        ([], "None 5 –"),
    ],
)
def test_a_team_borrows_what_it_holds_beyond_its_guarantee_of_that_model(web, api, cast, host, add_host, quotas, row):
    add_host("small", gpus=4, model="Tesla T4")
    change_project(actor=SYSTEM, project=cast.vision, team=Team.objects.create(slug="research"))
    for quota in quotas:
        api.operator.create("/quotas", **quota)
    host.start(api.owner.submit(gpus=5))
    assert f"research {row} Had 0%, due 50%" in text_of(web.viewer.get("/queue/")).replace("under 1%", "0%")
