import os
import threading

import psutil
import pynvml
import pytest

from agents import monitor
from agents.health import host
from projects.models import AuditRecord
from scheduler.control.tick import tick

LONG_S = 60  # A hardware XID ends the wait at once.


def audited(kind):
    return list(AuditRecord.objects.filter(action__startswith=kind).order_by("id").values_list("action", flat=True))


def test_a_hardware_xid_moves_the_job_and_keeps_the_gpu_out_until_it_is_returned(api, machine, yard):
    machine.as_h100_with_nvswitch()
    job_id, [uuid] = yard.start().run(1)
    bystander, _ = yard.run(1)
    index = machine.uuids.index(uuid)
    machine.raise_xid(index, 48)
    assert yard.reasons(LONG_S) == {index: "It reported a double-bit memory error (XID 48). Reset the GPU."}

    job = yard.job_when(job_id, lambda job: job["state"] == "queued")
    assert (job["reason"], "XID 48" in job["message"]) == ("gpu_failed", True)
    tick()
    job = yard.job_when(job_id, lambda job: job["state"] == "running")
    assert uuid not in job["attempts"][-1]["members"][0]["gpus"]
    assert (len(api.owner.job(bystander)["attempts"]), api.owner.job(bystander)["state"]) == (1, "running")

    yard.operate("return")
    assert list(yard.reasons()) == [index]
    yard.operate(f"gpus/{uuid}/return")
    assert (yard.reasons(), audited("gpu.")) == ({}, ["gpu.failed", "gpu.returned"])


def test_a_program_s_xids_leave_the_gpu_in_service(machine, yard):
    machine.as_v100_cube_mesh()
    yard.start()
    for xid in (13, 31, 32, 43, 45, 63, 68, 92, 94, 109):
        machine.raise_xid(0, xid)
    machine.raise_xid(7, 74)
    assert list(yard.reasons(LONG_S)) == [7]


def test_an_xid_takes_all_slices_of_its_card_and_outlasts_an_outage_and_a_restart(machine, yard):
    machine.as_a100_with_mig()
    yard.start().line.down = True
    machine.raise_xid(0, 95)
    assert yard.reasons(LONG_S) == {}
    yard.line.down = False
    assert ["XID 95" in gpu["out_of_service"] for gpu in yard.start().node()["gpus"]] == [True, True, True, False]


def test_a_gpu_that_falls_off_the_bus_is_missed_and_stays_out_when_it_is_back(machine, yard):
    machine.as_v100_cube_mesh()
    yard.start()
    machine.raise_xid(3, 79)
    machine.set(3, lost="")
    machine.set(5, lost="")
    node = yard.step(LONG_S)
    assert len(node["gpus"]) == 6
    assert [gpu["out_of_service"] for gpu in node["missing_gpus"]] == [
        "It has vanished from its node. It reported that it fell off the bus (XID 79). Restart the host.",
        "It has vanished from its node.",
    ]
    machine.set(3, lost=None)
    machine.set(5, lost=None)
    assert (list(yard.reasons()), yard.node()["missing_gpus"]) == ([3], [])


def test_a_gpu_that_was_removed_can_be_forgotten(machine, yard):
    machine.as_geforce()
    yard.start()
    machine.set(1, uuid=None)
    assert len(yard.step()["missing_gpus"]) == 1
    assert yard.operate(f"gpus/{machine.uuids[1]}/return")["missing_gpus"] == []


def test_each_uncorrected_error_counts_once_and_corrected_ones_never(machine, yard):
    machine.as_h100_with_nvswitch().set(0, corrected=900)
    machine.set(1, uncorrected=1)
    assert list(yard.start().reasons()) == [1]
    yard.operate(f"gpus/{machine.uuids[1]}/return")
    assert yard.start().reasons() == {}
    machine.set(1, uncorrected=2)
    assert "ECC could not correct" in yard.reasons()[1]


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([{"remapping": "1 0"}, {"remapping": "0 0"}], "yet to retire"),
        ([{"retiring": 1}, {"retiring": 0}], "yet to retire"),
        ([{"remapping": "0 1"}, {"remapping": "0 0"}], "cannot replace"),
        ([{"temperature": 89}, {"temperature": 80}, {"temperature": 78}], "overheating"),
        ([{"throttle": 0x40, "slowdown": None}, {"throttle": 0x24}], "overheating"),
        ([{"processes": f"{os.getpid()} 500"}, {"processes": None}], f"(process {os.getpid()})"),
        ([{"processes": "4194305 -1"}, {"processes": None}], "by process 4194305"),
    ],
    ids=lambda value: value.replace(str(os.getpid()), "PID") if isinstance(value, str) else None,
)
def test_a_passing_fault_keeps_jobs_off_a_gpu_while_it_lasts(api, machine, yard, steps, words):
    machine.as_h100_with_nvswitch().set(2, temperature=88)
    assert yard.start().reasons() == {}
    for readings in steps[:-1]:
        machine.set(2, **readings)
        assert {index: words in reason for index, reason in yard.reasons().items()} == {2: True}
    job_id = yard.submit(8)
    yard.operate(f"gpus/{machine.uuids[2]}/return")
    assert (list(yard.reasons()), api.owner.job(job_id)["state"]) == ([2], "queued")
    machine.set(2, **steps[-1])
    assert (yard.reasons(), api.owner.job(job_id)["state"]) == ({}, "starting")
    assert audited("gpu.") == ["gpu.failed", "gpu.returned", "gpu.recovered"]


def test_a_job_s_process_is_foreign_only_on_a_gpu_that_it_was_not_given(machine, yard):
    machine.as_geforce()
    _, [uuid] = yard.start().run(1)
    own = machine.uuids.index(uuid)
    for index in (0, 1):
        machine.set(index, processes=f"{yard.newest_pid()} 100")
    assert list(yard.reasons()) == [1 - own]
    machine.set(own, processes=f"{yard.newest_pid()} 100\n{os.getpid()} 5")
    assert list(yard.reasons()) == [0, 1]


def test_an_operator_can_allow_a_program(machine, yard):
    machine.as_geforce().set(0, processes=f"{os.getpid()} 5")
    assert yard.start(allow_process=(psutil.Process().name(),)).reasons() == {}


def test_a_full_disk_closes_the_node_until_there_is_ample_room(api, yard, monkeypatch):
    yard.start(min_free_disk=2)
    states = []
    for free_mib in (2_100, 2_000, 3_000):
        monkeypatch.setattr(host, "fullest_disk", lambda folders, free=free_mib: (folders[0], free, 10**6))
        states.append(yard.step()["state"])
    job_id = yard.submit()
    assert (states, api.owner.job(job_id)["state"]) == (["ready", "unhealthy", "unhealthy"], "queued")
    assert yard.node()["reason"] == f"The disk of {yard.state} is nearly full. Free some space."
    monkeypatch.setattr(host, "fullest_disk", lambda folders: (folders[0], 3_100, 10**6))
    assert (yard.step()["state"], api.owner.job(job_id)["state"]) == ("ready", "starting")
    assert audited("node.") == ["node.joined", "node.failed", "node.recovered"]


def test_a_driver_that_hangs_closes_the_node_and_holds_up_no_sync(machine, yard, monkeypatch):
    machine.as_geforce()
    yard.start()
    machine.set("", hung="")
    look = threading.Thread(target=yard.monitor.look)
    look.start()
    try:
        with monkeypatch.context() as patch:
            patch.setattr(monitor, "STALE_AFTER_S", 0)
            yard.agent.sync()
    finally:
        machine.set("", hung=None)
        look.join()
    node = yard.node()
    assert (node["state"], node["gpus"][0]["telemetry"]["temperature_c"]) == ("unhealthy", None)
    assert yard.step()["state"] == "ready"


def test_a_driver_that_lacks_newer_queries_is_still_read(machine, yard, monkeypatch):
    def missing(*_):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses_v3", missing)
    machine.as_v100_cube_mesh().set(0, temperature=95)
    assert list(yard.start().reasons()) == [0]
