"""Jobs whose GPUs do nothing: flagged, warned, stopped and resumed."""

import pytest
from django.utils import timezone

from portal.workers.tasks import count_won_back, watch_idle
from projects.models import Storage
from scheduler.control.tick import tick
from scheduler.models import IdleWatch, Job
from tests.server.quoting import slices
from tests.server.test_budget_notices import events, titles
from tests.support.readings import readings
from tests.support.receivers import a_webhook

POLICY = "/queues/normal/idle-policy"
TERMS = {"flag_after_s": "1m", "warn_after_s": "2m", "stop_after_s": "4m", "startup_s": 0, "extension_s": "5m"}
pytestmark = pytest.mark.usefixtures("clock")


@pytest.fixture
def policy(api):
    def set_policy(**terms):
        return api.operator.change(POLICY, "PUT", **terms)

    set_policy(**TERMS)
    return set_policy


@pytest.fixture
def wait(clock):
    def minutes(count, loads, **of_members):
        """A look, and then a minute, so many times. Only the hosts in `loads` report."""
        for _ in range(count):
            for host, load in loads.items():
                host.sync(telemetry=readings(host, load, **of_members))
            watch_idle()
            clock.advance(60)

    return minutes


def idle(caller, query=""):
    return caller.read(f"/idle{query}")["results"]


def state(job):
    return Job.objects.get(pk=job).state


def stop(host, job, **details):
    assert host.action_for(job) == "stop"
    host.finish(job, ending="stopped", **details)


def test_without_a_policy_nothing_happens(api, host, wait):
    host.start(job := api.owner.submit(gpus=1))
    wait(6, {host: 0})
    assert (idle(api.owner), state(job), api.owner.read("/idle/policies")["results"]) == ([], "running", [])


def test_an_idle_job_is_flagged_warned_and_stopped_and_goes_on_from_its_checkpoint(api, cast, host, policy, wait):
    a_webhook(api)
    Storage.objects.create(name="shared", path="/mnt/shared", everywhere=True)
    host.start(job := api.owner.submit(gpus=2, name="train", retries=3))
    after = api.owner.submit(after=[job])
    folder = host.launch_of(job)["checkpoint"]
    wait(1, {host: 0})
    assert idle(api.owner) == []
    wait(1, {host: 0})
    assert [(it["job"], it["gpus"], it["warned_at"]) for it in idle(api.viewer)] == [(job, 2, None)]
    assert idle(api.outsider) == titles(cast.owner) == []
    wait(2, {host: 0})
    assert titles(cast.owner) == [f"Job {job} (train) is idle, and will be stopped"]
    assert [it["stops_at"] for it in events("job.idle_warned")] == ["2030-01-01T00:04:00Z"]
    assert state(job) == "running"
    wait(1, {host: 0})
    assert api.owner.post(f"/jobs/{job}/resume").json()["code"] == "nothing_to_resume"
    stop(host, job, has_checkpoint=True)
    tick()

    ended = api.owner.job(job)
    assert (ended["state"], ended["reason"], state(after)) == ("failed", "gpus_idle", "cancelled")
    assert "idle for 4m, so the policy of the queue normal stopped it" in ended["message"]
    assert titles(cast.owner)[1] == f"Job {job} failed: train"
    assert [it["id"] for it in events("job.idle_stopped")] == [job]

    for attempt in (2, 3):
        new = api.teammate.create(f"/jobs/{job}/resume")["id"]
        assert f"resumed as job {new}" in api.owner.post(f"/jobs/{job}/resume").json()["detail"]
        host.start(job := new)
        launch = host.launch_of(job)
        assert (launch["checkpoint"], launch["attempt"]) == (folder, attempt)
        assert launch["env"]["GPUYARD_RESTART_REASON"] == "gpus_idle"
        wait(5, {host: 0})
        stop(host, job)


def test_work_starts_the_count_afresh_even_between_two_looks(api, host, policy, wait):
    host.start(job := api.owner.submit(gpus=1))
    wait(4, {host: 0}, gpu_busy_s=0)
    wait(1, {host: 0.05}, gpu_busy_s=0)
    assert idle(api.owner) == []
    wait(4, {host: 0}, gpu_busy_s=0)
    wait(4, {host: 0}, gpu_busy_s=2)
    assert (state(job), idle(api.owner)[0]["idle_s"]) == ("running", 120)


def test_pulling_and_starting_up_are_not_idleness(api, host, policy, wait):
    policy(startup_s="5m")
    job = api.owner.submit(gpus=1)
    tick()
    wait(6, {host: 0})
    host.report(job, "running")
    wait(6, {host: 0})
    assert idle(api.owner) == []
    wait(1, {host: 0})
    assert len(idle(api.owner)) == 1


def test_a_program_that_has_ended_is_not_idle_while_its_outputs_arrive(api, host, policy, wait):
    host.start(job := api.owner.submit(gpus=1))
    wait(3, {host: 0})
    host.report(job, "running", ending="exit", exit_code=0)
    wait(7, {host: 0})
    assert (host.action_for(job), idle(api.owner)) == ("run", [])


def test_a_gang_is_idle_when_one_rank_is_done_and_the_other_hangs(api, add_host, policy, wait):
    a, b = add_host("a", gpus=2), add_host("b", gpus=2)
    job = api.owner.submit(gpus=2, nodes=2)
    a.start(job)
    b.start(job)
    b.finish(job)
    wait(5, {a: 0, b: 0})
    assert state(job) == "stopping"


@pytest.mark.parametrize(("load", "outcome"), [(None, "run"), (0.5, "run"), (0, "stop")])
def test_a_slice_is_idle_only_by_a_reading_of_its_own(api, add_host, policy, wait, load, outcome):
    host = add_host("mig")
    host.inventory |= {"gpus": slices("mig", "3g.40gb", "1g.10gb")}
    host.sync(inventory=host.inventory)
    host.start(job := api.owner.submit(resources={"mig": "3g.40gb"}))
    wait(5, {host: [load, 1 if load == 0 else 0]})
    assert host.action_for(job) == outcome
    assert IdleWatch.objects.get().gpus == pytest.approx(3 / 7)


def test_the_start_up_ends_once_the_gpus_have_worked(api, host, policy, wait):
    policy(startup_s="1h")
    host.start(api.owner.submit(gpus=1))
    wait(1, {host: 1})
    wait(2, {host: 0})
    assert len(idle(api.owner)) == 1


@pytest.mark.parametrize("blindness", ["no reading", "a silent node", "an outage"])
def test_time_that_nobody_saw_does_not_count(api, clock, host, policy, wait, blindness):
    def blind_for(minutes):
        if blindness == "an outage":
            clock.advance(60 * minutes)
        else:
            wait(minutes, {host: None} if blindness == "no reading" else {})

    host.start(job := api.owner.submit(gpus=1))
    wait(3, {host: 0})
    blind_for(3)
    wait(2, {host: 0})
    assert (state(job), idle(api.owner)[0]["idle_s"]) == ("running", 180)
    blind_for(6)
    wait(1, {host: 0})
    assert (state(job), idle(api.owner)) == ("running", [])


@pytest.mark.parametrize(("other", "outcome"), [([0, 0], "stopping"), ([0, 0.5], "running"), ([0, None], "running")])
def test_a_gang_is_idle_only_if_all_its_gpus_are(api, add_host, policy, wait, other, outcome):
    a, b = add_host("a", gpus=2), add_host("b", gpus=2)
    job = api.owner.submit(gpus=2, nodes=2)
    a.start(job)
    b.start(job)
    wait(5, {a: 0, b: other})
    assert state(job) == outcome


def test_a_shared_gpu_is_idle_only_if_nobody_uses_it(api, add_host, policy, wait):
    api.operator.change("/policy", share_gpus=True)
    host = add_host("one", gpus=1)
    for _ in range(2):
        host.start(api.owner.submit(gpus=0.25))
    wait(3, {host: 0.5})
    assert idle(api.owner) == []
    wait(2, {host: 0})
    assert [it["gpus"] for it in idle(api.owner)] == [0.25, 0.25]


def test_only_an_array_s_idle_tasks_stop_and_its_owner_hears_once(api, cast, add_host, policy, wait):
    busy, lazy = add_host("busy", gpus=1), add_host("lazy", gpus=2)
    job = api.owner.submit(gpus=1, array="1-3", name="sweep")
    tick()
    for host in (busy, lazy):
        host.sync()
        host.members = {id: {"id": id, "phase": "running"} for id in host.members}
    folders = {launch["checkpoint"]["path"] for launch in lazy.launches.values()}
    wait(5, {busy: 1, lazy: 0})
    for _ in range(2):
        stop(lazy, job)
    assert (state(job), busy.action_for(job)) == ("running", "run")
    assert titles(cast.owner) == [
        f"Job {job} (sweep) is idle, and will be stopped",
        f"Tasks of job {job} (sweep) stopped: idle GPUs",
    ]
    api.owner.create(f"/jobs/{job}/resume")
    tick()
    assert {order["launch"]["checkpoint"]["path"] for order in lazy.sync()} == folders


@pytest.mark.parametrize(
    ("scenario", "terms", "outcome", "notices"),
    [
        ("inference", {}, "run", 0),
        ("notebook", {}, "run", 1),
        ("notebook", {"stop_notebooks": True}, "stop", 2),
        ("batch", {"action": "flag"}, "run", 0),
        ("batch", {"action": "warn"}, "run", 1),
    ],
)
def test_some_jobs_are_only_flagged_or_warned(api, cast, host, policy, wait, scenario, terms, outcome, notices):
    policy(**terms)
    host.start(job := api.owner.submit(gpus=1, scenario=scenario))
    wait(6, {host: 0})
    assert (host.action_for(job), len(titles(cast.owner))) == (outcome, notices)
    assert len(idle(api.owner)) == (outcome == "run")


def test_a_policy_that_is_tightened_still_gives_its_whole_notice(api, cast, host, policy, wait):
    policy(action="warn")
    host.start(job := api.owner.submit(gpus=1))
    wait(6, {host: 0})
    policy(action="stop")
    wait(2, {host: 0})
    assert (state(job), len(titles(cast.owner))) == ("running", 2)
    assert api.operator.request("DELETE", POLICY).status_code == 204
    wait(2, {host: 0})
    assert (state(job), IdleWatch.objects.count()) == ("running", 0)


def test_a_job_is_never_stopped_sooner_than_its_last_warning_said(api, host, policy, wait):
    a_webhook(api)
    policy(stop_after_s="1h")
    host.start(job := api.owner.submit(gpus=1))
    wait(5, {host: 0})
    policy(stop_after_s="1h", max_extensions=5)
    wait(1, {host: 0})
    policy(stop_after_s="4m")
    wait(2, {host: 0})
    assert [it["stops_at"] for it in events("job.idle_warned")] == ["2030-01-01T01:00:00Z", "2030-01-01T00:08:00Z"]
    assert state(job) == "running"
    wait(1, {host: 0})
    assert state(job) == "stopping"


def test_the_owner_gets_more_time_within_the_policy_s_bounds(api, cast, host, policy, wait):
    policy(max_extensions=1)
    keep = f"/jobs/{(job := api.owner.submit(gpus=1))}/idle/keep"
    assert "not running on a GPU" in api.owner.post(keep, {}).json()["detail"]
    host.start(job)
    wait(3, {host: 0})
    assert api.teammate.post(keep, {}).status_code == 403
    assert "between 1m and 5m" in api.owner.post(keep, {"for_s": "6m"}).json()["detail"]
    kept = api.owner.change(keep, "POST")
    assert (kept["stops_at"], kept["extensions_left"], kept["warned_at"]) == ("2030-01-01T00:10:00Z", 0, None)
    assert "allows 1 extension," in api.manager.post(keep, {}).json()["detail"]
    assert api.operator.change(keep, "POST", for_s="1m")["stops_at"] == "2030-01-01T00:11:00Z"

    wait(6, {host: 0})
    assert len(titles(cast.owner)) == 1
    wait(2, {host: 0})
    assert (state(job), len(titles(cast.owner))) == ("running", 2)
    wait(1, {host: 0})
    assert state(job) == "stopping"


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ({"warn_after_s": "1m", "flag_after_s": "2m"}, "cannot come before the flag"),
        ({"warn_after_s": "1h"}, "at least a minute after the warning"),
        ({"flag_after_s": 5}, "60"),
        ({"action": "kill"}, "not a valid choice"),
        ({"stop_after": "1h"}, "stop_after_s"),
    ],
)
def test_a_policy_that_makes_no_sense_is_refused(api, terms, words):
    refusal = api.operator.put(POLICY, terms)
    assert (refusal.status_code, words in refusal.json()["detail"]) == (400, True)
    assert api.operator.read("/idle/policies")["results"] == []


def test_hours_are_won_back_as_they_pass_and_none_counts_twice(api, add_host, clock, policy, wait):
    def hours():
        count_won_back()
        sums = api.owner.read("/idle/savings")
        return round(sums["won_gpu_hours"] * 60 / 2), round(sums["reused_gpu_hours"] * 60 / 2)  # minutes of both GPUs

    host = add_host("two", gpus=2)
    host.start(first := api.owner.submit(gpus=2, time_limit="1h"))
    wait(5, {host: 0})
    stop(host, first)
    assert hours() == (0, 0)
    clock.advance(600)
    assert hours() == (10, 0)

    host.start(second := api.owner.submit(gpus=2, time_limit="35m"))
    wait(5, {host: 0})
    stop(host, second)
    assert (timezone.now().minute, hours()) == (20, (15, 5))
    clock.advance(7200)
    assert hours() == (15 + 30, 5)  # until the second's time limit
    assert api.outsider.read("/idle/savings")["stops"] == 0
    assert [it["job"] for it in idle(api.owner, "?stopped=true")] == [second, first]


def test_no_more_is_won_back_once_the_job_is_resumed(api, clock, host, policy, wait):
    host.start(job := api.owner.submit(gpus=4))
    wait(5, {host: 0})
    stop(host, job)
    clock.advance(900)
    api.owner.create(f"/jobs/{job}/resume")
    clock.advance(3600)
    count_won_back()
    assert api.owner.read("/idle/savings")["won_gpu_hours"] == 1
