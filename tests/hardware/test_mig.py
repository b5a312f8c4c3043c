import os

import pytest
from django.db import IntegrityError, transaction

from agents.probes import host, toolkit
from projects.errors import Invalid
from scheduler.inventory.mig import parse_layout
from scheduler.inventory.models import Device

BEFORE = {0: ["1g.10gb+me", "2g.20gb", "3g.40gb"], 1: [""]}


@pytest.fixture
def order(api, machine, yard):
    machine.as_a100_with_mig()
    yard.start()
    return lambda index, layout: api.operator.post(
        "/recuts", {"node": "gpu-1", "card": machine.uuids[index], "layout": layout}
    )


def layouts(node):
    assert (node["missing_gpus"], [gpu for gpu in node["gpus"] if "re-cut" in gpu["out_of_service"]]) == ([], [])
    return {index: sorted(gpu["mig_profile"] for gpu in node["gpus"] if gpu["index"] == index) for index in (0, 1)}


def outcome(yard, response):
    assert response.status_code == 201, response.content
    yard.step()  # It gets the order,
    yard.step()  # and reports on it.
    return yard.api.operator.read(f"/recuts/{response.json()['id']}")


def test_a_gpu_drains_is_cut_and_its_new_slices_run_jobs(api, machine, yard, order, host_files):
    host_files.write("cdi/nvidia.yaml", "kind: nvidia.com/gpu")
    host_files.program("nvidia-ctk", f'[ "$1" = cdi ] && echo "$@" > {host_files.root}/called')
    running, uuids = yard.run(mig="3g.40gb")
    assert uuids == ["MIG-0-4"]
    # The driver's first choice for the 3g would leave the others no room.
    response = order(0, "3g.40gb, 2 x 2g.20gb")
    waiting = yard.submit(mig="2g.20gb")
    assert (outcome(yard, response)["state"], api.owner.job(waiting)["state"]) == ("draining", "queued")

    api.owner.post(f"/jobs/{running}/cancel")
    yard.job_when(running, lambda job: job["state"] == "cancelled")
    with pytest.raises(IntegrityError), transaction.atomic():  # as a tick that planned before the order would
        Device.objects.filter(uuid="MIG-0-0").update(claimed_milli=1_000)
    assert outcome(yard, response)["state"] == "done"
    assert layouts(yard.node()) == {0: ["2g.20gb", "2g.20gb", "3g.40gb"], 1: [""]}
    [uuid] = yard.job_when(waiting, lambda job: job["state"] == "running")["attempts"][0]["members"][0]["gpus"]
    assert uuid in {gpu["uuid"] for gpu in yard.node()["gpus"]} - {"MIG-0-0"}
    assert (host_files.root / "called").read_text() == f"cdi generate --output={host_files.root}/cdi/nvidia.yaml\n"

    machine.raise_xid(1, 48)
    assert list(yard.reasons(60)) == [1]
    assert order(1, "7g.80gb").json()["code"] == "in_use"


def test_the_mode_changes_both_ways_and_a_layout_outlasts_a_restart_of_the_host(machine, yard, order, monkeypatch):
    for index, layout in [(0, "Whole"), (1, "7x1g.10gb")]:
        assert outcome(yard, order(index, layout))["state"] == "done"
    after = {0: [""], 1: ["1g.10gb"] * 7}
    assert layouts(yard.node()) == after
    machine.set(1, mig_on=None)
    for slot in range(7):
        machine.set(f"1/{slot}", uuid=None, profile=None)
    monkeypatch.setattr(host, "boot_id", lambda: "another")
    assert layouts(yard.start().node()) == after


@pytest.mark.parametrize("heard_before_the_cut", [True, False])
@pytest.mark.parametrize(("index", "layout", "devices"), [(0, "whole", 1), (0, "2 x 3g.40gb", 2), (1, "7g.80gb", 1)])
def test_a_card_that_fails_as_it_drains_is_out_of_service_in_its_new_layout(
    machine, yard, order, index, layout, devices, heard_before_the_cut
):
    order(index, layout)
    if not heard_before_the_cut:
        yard.step()
    machine.raise_xid(index, 48)
    yard.step(60 * heard_before_the_cut)
    faulty = [gpu for gpu in yard.step()["gpus"] if gpu["out_of_service"]]
    assert [(gpu["index"], "XID 48" in gpu["out_of_service"]) for gpu in faulty] == [(index, True)] * devices

    for gpu in faulty:
        yard.operate(f"gpus/{gpu['uuid']}/return")
    assert outcome(yard, order(index, "2g.20gb" if layout == "whole" else "whole"))["state"] == "done"
    assert yard.reasons() == {}


def test_an_agent_that_dies_as_it_restores_layouts_leaves_the_rest_to_the_next(machine, yard, order, monkeypatch):
    def die():
        raise SystemExit

    for index in (0, 1):
        assert outcome(yard, order(index, "7g.80gb"))["state"] == "done"
        machine.set(f"{index}/0", uuid=None, profile=None)
    monkeypatch.setattr(host, "boot_id", lambda: "another")
    with monkeypatch.context() as patch:
        patch.setattr(toolkit, "refresh_cdi_specs", die)
        with pytest.raises(SystemExit):
            yard.start()
    assert layouts(yard.start().node()) == {0: ["7g.80gb"], 1: ["7g.80gb"]}


def test_an_agent_that_dies_before_its_report_does_not_cut_twice(yard, order):
    response = order(1, "7g.80gb")
    yard.step()
    yard.monitor.look()
    uuids = [gpu["uuid"] for gpu in yard.start().node()["gpus"]]
    assert "re-cut" in yard.node()["gpus"][-1]["out_of_service"]
    assert (outcome(yard, response)["state"], [gpu["uuid"] for gpu in yard.node()["gpus"]]) == ("done", uuids)


@pytest.mark.parametrize(
    ("index", "layout", "trouble", "words"),
    [
        (0, "4g.40gb 3g.40gb 1g.10gb", {}, "do not fit"),
        (1, "1g.5gb", {}, "It offers 1g.10gb, 2g.20gb"),
        (0, "whole", {"0/2": {"processes": f"{os.getpid()} 1"}}, f"Process {os.getpid()} is using it"),
        (0, "7g.80gb", {"": {"unprivileged": ""}}, "must run as root"),
        (0, "whole", {0: {"needs_reset": ""}}, "nvidia-smi -i 0 -mig 0"),
    ],
    ids=lambda value: value.replace(str(os.getpid()), "PID") if isinstance(value, str) else None,
)
def test_a_cut_that_fails_says_why_and_leaves_the_old_layout(machine, yard, order, index, layout, trouble, words):
    for device, readings in trouble.items():
        machine.set(device, **readings)
    recut = outcome(yard, order(index, layout))
    assert (recut["state"], words in recut["error"], layouts(yard.node())) == ("failed", True, BEFORE)


def test_what_cannot_work_is_refused_at_once_and_an_order_can_be_cancelled(api, yard, order):
    assert "no profile 1g.5gb" in order(0, "1g.5gb").json()["detail"]
    assert "at most 2 of 3g.40gb" in order(0, "3 x 3g.40gb").json()["detail"]
    assert api.operator.post("/recuts", {"node": "gpu-1", "card": "MIG-0-0", "layout": "whole"}).status_code == 404
    path = f"/recuts/{order(0, 'whole').json()['id']}"
    assert [api.operator.request("DELETE", path).status_code for _ in range(2)] == [204, 409]
    yard.step()
    assert layouts(yard.step()) == BEFORE


def test_a_layout_can_be_written_in_several_ways():
    for text in ("2 x 1g.10gb, 1g.10gb+me", "1G.10GB 1g.10gb\r\n1g.10gb+me,", "2×1g.10gb 1x1g.10gb+me"):
        assert parse_layout(text) == ["1g.10gb", "1g.10gb", "1g.10gb+me"]
    for text in (",", "0 x 1g.10gb", "99 x 1g.10gb", "whole, 1g.10gb", "1c.3g.40gb"):
        with pytest.raises(Invalid):
            parse_layout(text)
