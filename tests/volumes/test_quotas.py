import threading

import pytest
from django.utils import timezone

from portal.workers import volumes as worker
from projects.models import Notice, Storage, Volume
from scheduler.volumes import visits
from scheduler.volumes.hosts import Errand
from tests.ledger.playing import survey
from tests.support.stack import wait_until
from tests.volumes.conftest import refusal, visit_now

MIB = 2**20
FULL = (409, "volume_full")


def test_managers_set_quotas_up_to_what_an_operator_gave(api, data):
    def ask(caller, quota):
        return caller.request("PATCH", data.route, {"quota": quota})

    assert api.owner.read(data.route)["quota"] is None
    assert ask(api.manager, "1TB").json()["quota_bytes"] == 2**40
    assert ask(api.operator, "10GB").json()["quota"] == "10GiB"
    assert [ask(api.manager, quota).status_code for quota in ("1GB", "10GB", "11GB", None)] == [200, 200, 400, 400]
    assert "Only an operator can give this volume more than 10 GiB" in ask(api.manager, "11GB").json()["detail"]
    assert "has no unit" in ask(api.operator, 5).json()["detail"]
    assert ask(api.operator, None).json()["quota"] is None


def test_a_storage_bounds_new_volumes_and_leaves_old_ones_alone(api, data):
    Storage.objects.update(volume_quota_mib=100, volumes_per_project=2)
    route = "/projects/vision/volumes"
    assert refusal(api.owner.post(route, {"name": "big", "quota": "1GB"})) == (400, "invalid")
    assert api.owner.create(route, name="second")["quota"] == "100MiB"
    assert refusal(api.owner.post(route, {"name": "third"})) == (409, "too_many_volumes")
    assert api.owner.read(data.route)["quota"] is None


def test_an_upload_that_would_not_fit_is_refused_and_deleting_makes_room(api, data):
    api.manager.change(data.route, quota="3MB")
    assert data.put("a", b"a" * 2 * MIB).status_code == 201
    assert refusal(data.put("new/b", b"b" * 2 * MIB)) == refusal(data.put("new/b", b"", check=2 * MIB)) == FULL
    assert data.put("b", b"", check=100).status_code == 204
    assert data.names() == ["a"]
    assert data.put("a", b"c" * 2 * MIB, replace=True).status_code == 201
    data.rm("a")
    assert data.put("b", b"b" * 2 * MIB).status_code == 201
    counted = api.owner.read(data.route)["used_bytes"]
    visit_now()
    assert api.owner.read(data.route)["used_bytes"] == pytest.approx(counted, abs=2**15)


def test_a_volume_of_unknown_size_is_measured_before_it_takes_an_upload(api, data):
    data.put("a", b"a" * 2 * MIB)
    Volume.objects.update(used_bytes=None)
    api.manager.change(data.route, quota="1MB")
    assert refusal(data.put("b", b"b")) == FULL


def test_writers_are_stopped_and_later_jobs_only_read_until_files_are_deleted(
    api, data, host, cast, django_capture_on_commit_callbacks
):
    def start(**keys):
        job_id = api.owner.submit(**keys)
        with django_capture_on_commit_callbacks(execute=True):
            host.start(job_id)
        return job_id

    def grow(name, mib):
        (data.folder / name).write_bytes(b"x" * int(mib * MIB))
        visit_now()

    data.mkdir("logs")
    api.manager.change(data.route, quota="4MB")
    visit_now(), visit_now()
    assert Volume.objects.get().visit_at is None
    writer, bystander = start(volumes={"data": "/data"}, retries=2), start()
    assert Volume.objects.get().visit_at
    grow("a", 3.7)
    assert host.action_for(writer) == "run"
    grow("b", 1)
    assert (host.action_for(writer), host.action_for(bystander)) == ("stop", "run")
    titles = Notice.objects.filter(user=cast.manager).order_by("id").values_list("title", flat=True)
    assert [title.partition(" is ")[2] for title in titles] == ["nearly full", "over its quota"]

    reader = start(volumes={"data": "/data"})
    (mount,) = host.launch_of(reader)["mounts"]
    assert (mount["read_only"], "over its quota" in mount["note"]) == (True, True)
    grow("c", 1)  # in the writer's grace period
    assert host.action_for(reader) == "run"
    host.finish(writer, 143, "stopped")
    ended = api.owner.job(writer)
    assert (ended["state"], ended["reason"]) == ("failed", "volume_full")
    assert "The volume data grew past its quota" in ended["message"]
    assert refusal(data.mkdir("more")) == refusal(data.put("d", b"d")) == FULL

    assert data.rm("a").status_code == 204
    assert not api.owner.read(data.route)["over_quota"]
    assert not host.launch_of(start(volumes={"data": "/data"}))["mounts"][0]["read_only"]


def test_a_lowered_quota_stops_nobody_until_the_volume_grows(api, data, host):
    data.put("a", b"a" * 2 * MIB)
    visit_now()
    host.start(job_id := api.owner.submit(volumes={"data": "/data"}))
    assert api.operator.change(data.route, quota="1MB")["over_quota"]
    visit_now()
    assert host.action_for(job_id) == "run"
    (data.folder / "b").write_bytes(b"b" * 2**16)
    visit_now()
    assert host.action_for(job_id) == "stop"


@pytest.mark.parametrize("overtaken", ["measurement", "deletion"])
def test_tidying_a_volume_while_it_is_measured_stops_nobody(api, data, host, monkeypatch, overtaken):
    data.put("kept", b"a" * 4 * MIB), data.put("old", b"b" * MIB)
    visit_now()
    host.start(job_id := api.owner.submit(volumes={"data": "/data"}))
    api.operator.change(data.route, quota="1MB")
    steps = {"measurement": visit_now, "deletion": lambda: data.rm("old")}
    slow, (quick,) = steps.pop(overtaken), steps.values()
    owner, name = (visits, "ask") if overtaken == "measurement" else (Errand, "outcome")
    real = getattr(owner, name)

    def held_up(*arguments):
        answer = real(*arguments)
        monkeypatch.setattr(owner, name, real)
        quick()
        return answer

    monkeypatch.setattr(owner, name, held_up)
    slow()
    visit_now()
    assert (data.names(), host.action_for(job_id)) == (["kept"], "run")
    assert api.owner.read(data.route)["used_bytes"] == pytest.approx(4 * MIB, abs=2**15)


def test_a_storage_that_hangs_holds_up_no_measurement_on_another(api, root, monkeypatch):
    Storage.objects.create(name="hung", path="/hung")
    for number, storage in enumerate(["hung"] * (worker.AT_ONCE + 1) + ["shared"]):
        api.owner.create("/projects/vision/volumes", name=f"v{number}", storage=storage)
        Volume.objects.filter(name=f"v{number}").update(visit_at=timezone.now())
    healthy, begun, back = Volume.objects.get(storage__name="shared").pk, [], threading.Event()
    monkeypatch.setattr(worker, "visit", lambda volume_id: (begun.append(volume_id), back.wait()))
    worker.start_visits()
    try:
        wait_until(lambda: healthy in begun, "the visit on the other storage", timeout_s=20)
        assert len(begun) <= worker.AT_ONCE + 1
    finally:
        back.set()
    wait_until(lambda: not worker._under_way, "all visits to end")


def test_where_all_agents_are_older_the_hourly_survey_holds_the_quota(
    api, root, add_host, django_capture_on_commit_callbacks
):
    old = add_host("old")
    api.owner.create("/projects/vision/volumes", name="data", quota="1GB")
    old.start(job_id := api.owner.submit(volumes={"data": "/data"}))
    visit_now()
    with django_capture_on_commit_callbacks(execute=True):
        assert survey(old, str(root), ("vision", "data", 2))
    assert old.action_for(job_id) == "stop"
