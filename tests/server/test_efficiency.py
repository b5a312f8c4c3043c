from decimal import Decimal

import pytest

from marketplace.quoting.changes import apply_change
from tests.support.finished import finished_job

LARGE = {"gpus": 4, "cpus": 32, "memory": "128GB"}


def report_of(api, job):
    return api.viewer.read(f"/jobs/{job}/efficiency")


def advice_of(api, job):
    return {advice["resource"]: advice for advice in report_of(api, job)["advice"]}


def test_the_saving_is_what_the_smaller_job_then_really_costs_less(api, host, clock):
    job = finished_job(api, host, clock, [0.9, 0.9, 0, 0], resources=LARGE, time_limit="12h")
    report = report_of(api, job)
    assert [(use["resource"], use["asked"], use["peak"]) for use in report["uses"]] == [
        ("gpu", 100, 90),
        ("gpu_memory", 81_559, 20_000),
        ("cpu", 32, 2),
        ("memory", 131_072, 4096),
        ("time", 43_200, 360),
    ]
    assert report["change"] == {"resources": {"gpus": 2, "cpus": 3, "memory": "5GiB"}, "time_limit": "15m"}
    smaller = finished_job(api, host, clock, [0.9, 0.9], **apply_change(api.owner.job(job)["spec"], report["change"]))
    saved = Decimal(report["cost"]) - Decimal(api.owner.job(smaller)["cost"])
    assert Decimal(report["saving"]) == pytest.approx(saved, abs=Decimal("1e-8"))
    assert saved > 0
    assert report_of(api, smaller)["advice"] == report_of(api, smaller)["notes"] == []


def test_a_job_that_never_used_its_gpu_is_told_to_ask_for_none(api, host, clock):
    job = finished_job(api, host, clock, [0], resources={"gpus": 1, "gpu_models": ["H100"], "cuda": "12.0"})
    smaller = api.owner.create(
        "/jobs", **apply_change(api.owner.job(job)["spec"], advice_of(api, job)["gpu"]["change"])
    )
    assert [smaller["resources"][key] for key in ("gpus", "cpus", "memory_mib")] == [0, 8, 65_536]


def test_a_lightly_used_gpu_is_offered_a_cheaper_one_with_room_for_it(api, host, add_host, clock):
    job = finished_job(api, host, clock, [0.1], resources={"gpus": 1})
    assert "gpu" not in advice_of(api, job)
    api.operator.change("/policy", share_gpus=True)
    assert advice_of(api, job)["gpu"]["change"]["resources"]["gpus"] == 0.5
    api.operator.create("/rates", meter="gpu", gpu_model="Thrifty", per_hour="0.10")
    cheap = add_host("cheap")
    for memory_mib, is_offered in [(16_000, False), (32_000, True)]:
        gpu = {"uuid": "GPU-cheap", "index": 0, "model": "Thrifty T1", "memory_mib": memory_mib}
        cheap.sync(inventory=cheap.inventory | {"gpus": [gpu]})
        assert ("Thrifty T1" in advice_of(api, job)["gpu"]["text"]) == is_offered


@pytest.mark.parametrize(
    ("run", "advised", "note"),
    [
        ({"loads": [0.9, 0.9, 0, None]}, {"cpu", "memory"}, "advise on: GPU."),
        ({"cpus": None, "memory_used_mib": None}, {"gpu"}, "advise on: CPU, RAM."),
        ({"measured_s": 120}, set(), "advise on: GPU, CPU, RAM."),
        ({"seconds": 120}, set(), "too short"),
        ({"exit_code": 1}, set(), "It failed"),
    ],
)
def test_what_is_unknown_gives_no_advice(api, host, clock, run, advised, note):
    job = finished_job(api, host, clock, **{"loads": [0.9, 0.9, 0, 0]} | run, resources=LARGE, time_limit="15m")
    assert set(advice_of(api, job)) == advised
    assert note in report_of(api, job)["notes"][0]


def test_a_job_that_has_not_run_has_an_empty_report(api, host):
    report = report_of(api, api.owner.submit())
    assert (report["final"], report["uses"], report["advice"], Decimal(report["saving"])) == (False, [], [], 0)
