"""Arrays, renders and dependencies."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler.control.tick import tick
from scheduler.jobs.frames import as_ranges
from scheduler.jobs.spec import parse_spec
from scheduler.jobs.units import parse_array
from tests.support.arrays import run_tasks


@pytest.mark.parametrize("key", ["after", "after_failure", "after_any"])
@pytest.mark.parametrize("end", ["succeeded", "failed", "cancelled"])
def test_a_job_starts_after_the_end_that_it_asks_for_and_is_cancelled_by_another(api, host, key, end):
    first = api.owner.submit()
    second = api.owner.submit(**{key: first})
    host.start(first)
    assert api.owner.job(second)["reason"] == "dependency"
    if end == "cancelled":
        api.owner.post(f"/jobs/{first}/cancel")
    host.finish(first, exit_code=int(end != "succeeded"))
    tick()

    met = key == "after_any" or (key, end) in [("after", "succeeded"), ("after_failure", "failed")]
    job = api.owner.job(second)
    assert (job["state"], job["reason"]) == (("starting", "placed") if met else ("cancelled", "dependency_failed"))
    assert met or f"ended as {end}" in job["message"]
    late = api.owner.post("/jobs", {"command": "true", key: [first]})
    assert late.status_code == (201 if met else 400)


def test_a_held_job_names_only_what_it_still_waits_for(api, host):
    first, second = api.owner.submit(), api.owner.submit()
    last = api.owner.submit(after=first, after_any=second)
    assert api.owner.job(last)["message"] == f"Waits for job {first} to succeed, and for job {second} to end."
    host.start(first)
    host.finish(first)
    tick()
    assert api.owner.job(last)["message"] == f"Waits for job {second} to end."


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"after": 1, "after_failure": 1}, "after_failure: Job 1 is also in after"),
        ({"frames": "1-3", "array": "1-3"}, "either frames or array"),
        ({"frames": "1-10001"}, "up to 10,000 frames"),
        ({"frames": "9-1"}, "Write it like 1-240"),
        ({"frames_per_task": 2}, "This needs frames"),
        ({"frames": "1-9", "frames_per_task": 3, "command": "draw $GPUYARD_FRAME"}, "only each task's first frame"),
    ],
)
def test_a_contradiction_is_refused_with_its_cause(api, host, keys, fault):
    assert fault in api.owner.post("/jobs", {"command": "true"} | keys).json()["detail"]


@pytest.mark.parametrize("keys", [{}, {"retries": 0}, {"rerun": False}, {"scenario": "batch"}, {"frames_per_task": 4}])
def test_a_render_s_standard_spelling_is_the_same_job(keys):
    spec = parse_spec({"command": "draw", "frames": "1..9%2"} | keys)
    assert dict(parse_spec(spec.standard())) == dict(spec)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.sets(st.integers(0, 40), min_size=1))
def test_any_indexes_can_be_written_as_an_array(indexes):
    assert set(parse_array(as_ranges(indexes)).indexes) == indexes


def test_only_the_failed_tasks_are_retried_once_each_and_the_first_job_stays_as_it_ended(api, host):
    before = api.owner.submit()
    job = api.owner.submit(array="1-6%4", name="sweep", after_any=before)
    api.owner.post(f"/jobs/{before}/cancel")
    run_tasks(host, job, failing={2, 3, 6})
    ended = api.owner.job(job)
    failed = api.owner.read(f"/jobs/{job}/tasks?state=failed")["results"]
    assert [(task["index"], task["last_attempt"]["failure"]["last_lines"]) for task in failed] == [
        (index, [f"task {index}"]) for index in (2, 3, 6)
    ]

    retry = api.teammate.create(f"/jobs/{job}/retry")
    assert (retry["retry_of"], retry["name"], retry["spec"]["array"]) == (job, "sweep", "2-3,6%4")
    assert f"Job {retry['id']} has retried them" in api.owner.post(f"/jobs/{job}/retry").json()["detail"]
    run_tasks(host, retry["id"], failing={3})
    again = api.owner.create(f"/jobs/{retry['id']}/retry")
    assert (again["retry_of"], again["spec"]["array"]) == (job, "3%4")
    assert api.owner.job(job) == ended


def test_a_cancelled_retry_can_be_repeated_and_a_lone_task_keeps_its_folder(api, host):
    job = api.owner.submit(array="1-3")
    run_tasks(host, job, failing={2})
    api.owner.post(f"/jobs/{api.owner.create(f'/jobs/{job}/retry')['id']}/cancel")
    retry = api.owner.create(f"/jobs/{job}/retry")["id"]
    run_tasks(host, retry, files=lambda index: {"score.txt": b"1"})
    assert [each["path"] for each in api.owner.read(f"/jobs/{retry}/outputs")["results"]] == ["task-2/score.txt"]


def test_one_task_s_log_can_be_read_alone(api, host):
    job = api.owner.submit(array="0-2")
    run_tasks(host, job)
    assert [line["text"] for line in api.owner.read(f"/jobs/{job}/logs?task=0")["results"]] == ["task 0"]
    assert b"".join(api.owner.get(f"/jobs/{job}/logs/download?task=2").streaming_content) == b"[task 2] task 2\n"


def test_a_render_s_tasks_cover_its_frames_and_a_failed_one_is_tried_three_times(api, host):
    job = api.owner.submit(frames="10-22:2", frames_per_task=3)
    launches = run_tasks(host, job, failing={16})
    frames = [launch["env"]["GPUYARD_FRAMES"] for launch in launches]
    assert sorted(frames) == ["10,12,14", *["16,18,20"] * 3, "22"]
    assert (launches[0]["env"]["GPUYARD_FRAME"], launches[0]["env"]["GPUYARD_LAST_FRAME"]) == ("10", "14")
    assert api.owner.create(f"/jobs/{job}/retry")["spec"]["frames"] == "16,18,20"


def test_an_array_of_ten_thousand_is_one_job(api, host):
    job = api.owner.submit(array="1-10000%3")
    tick()
    assert api.owner.job(job)["tasks"] == {"starting": 3, "queued": 9_997}
    assert api.owner.post(f"/jobs/{job}/cancel").json()["tasks"] == {"stopping": 3, "cancelled": 9_997}
