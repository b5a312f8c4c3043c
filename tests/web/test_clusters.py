"""The pages of a pool with several clusters."""

from projects.models import Storage
from tests.server.test_clusters import cloud, submit  # noqa: F401 - a fixture.
from tests.web.ordering import OpenForm


def test_the_pages_show_clusters_prices_and_moves(api, web, host, cloud):  # noqa: F811
    host.start(job := submit(api, name="wanderer"))
    assert web.operator.post(f"/jobs/{job}/move/", {"cluster": "cloud", "reason": "<b>Rack</b>"}).status_code == 302
    host.finish(job, 143, "stopped")
    cloud.start(job)
    for path, words in {
        "/clusters/": ["wanderer", "&lt;b&gt;Rack"],
        "/clusters/cloud/": ["cloud-1", "8 GPUs ·", "Own rate", "wanderer", "shared"],
        f"/jobs/{job}/": ["Attempt 1, default", "Attempt 2, cloud", "Moved", "&lt;b&gt;Rack"],
        "/jobs/?cluster=cloud&state=on-nodes": ["wanderer"],
        "/nodes/?cluster=cloud": ["cloud-1", "6.00"],
        "/cluster/?cluster=cloud": ["cloud-1"],
        "/catalogue/": ["from "],
    }.items():
        text = web.owner.get(path).text
        assert [word for word in words if word not in text] == [], path
    for path in ("/nodes/?cluster=cloud", "/cluster/?cluster=cloud"):
        assert "gpu-1" not in web.owner.get(path).text
    assert "wanderer" not in web.owner.get("/jobs/?cluster=default&state=on-nodes").text
    assert "wanderer" not in web.outsider.get("/clusters/cloud/").text


def test_the_settings_page_changes_the_policy(api, web, cloud):  # noqa: F811
    typed = {"name": "cloud", "migrate_at": 80, "move_waiting_after_s": "0", "min_run_s": "1h", "cool_down_s": "soon"}
    assert web.operator.post("/clusters/cloud/settings/", typed).status_code == 400
    assert web.operator.post("/clusters/cloud/settings/", typed | {"cool_down_s": "90m"}).status_code == 302
    shown = api.owner.read("/clusters/cloud")
    assert [shown[key] for key in ("migrate_at", "move_waiting_after_s", "cool_down_s", "storages")] == [
        80,
        0,
        5400,
        [],
    ]


def test_the_settings_page_keeps_a_listed_storage_that_every_host_reaches_for_now(api, web, cloud):  # noqa: F811
    Storage.objects.update(everywhere=True)
    shared = Storage.objects.get(name="shared").pk
    assert f'name="storages" value="{shared}" checked' in web.operator.get("/clusters/cloud/settings/").text
    typed = {"name": "cloud", "move_waiting_after_s": "0", "min_run_s": "1h", "cool_down_s": "1h", "storages": shared}
    assert web.operator.post("/clusters/cloud/settings/", typed).status_code == 302
    assert api.owner.read("/clusters/cloud")["storages"] == ["shared"]


def test_the_move_page_offers_the_cluster_with_the_most_room_first(api, web, host, cloud):  # noqa: F811
    api.operator.create("/clusters", name="annex")
    host.start(job := submit(api))
    text = web.operator.get(f"/jobs/{job}/move/").text
    assert text.index("cloud: 8 of 8 GPUs free") < text.index("annex: 0 of 0 GPUs free")


def test_the_order_form_offers_clusters_only_where_there_are_several(api, web, host, add_host):
    assert not OpenForm(web.owner, "/jobs/new/").page.find(name="choose")
    add_host("cloud-1", gpus=8, cluster="cloud")
    job = OpenForm(web.owner, "/jobs/new/").order(command="true", clusters="cloud", choose="cheapest")
    assert job.spec["placement"] == {"clusters": ["cloud"], "choose": "cheapest"}
