"""Forecasts of the jobs that are in the plans."""

from dataclasses import replace
from decimal import Decimal

import pytest

from scheduler.core.types import ENDLESS_S, Project
from scheduler.forecast.experience import Experience
from scheduler.forecast.plans import forecast_jobs, plan_forward, starts_by_limits
from scheduler.forecast.types import Progress
from tests.core.random_worlds import RandomWorld
from tests.core.world import DAY, HOUR, World, gpu_quota, node
from tests.forecast.asking import of_job, plans_of, request, taught


def one_behind_another(**settings):
    world = World(node("n"), **settings)
    world.start("running", 8, hours=10)
    world.submit("waiting", 8, hours=10)
    return world


def test_with_no_history_it_goes_by_limits_and_says_so():
    forecast = of_job(one_behind_another(), "waiting")
    assert (forecast.basis, forecast.guess) == ("limits", None)
    assert forecast.start == (0, 10 * HOUR, 10 * HOUR)
    assert forecast.finish.likely_s == 20 * HOUR


def test_with_history_it_goes_by_how_long_such_jobs_ran():
    forecast = of_job(one_behind_another(), "waiting", taught(0.2, gpus=8, hours=10))
    assert forecast.basis == "history"
    assert (forecast.start.likely_s, forecast.finish.likely_s) == pytest.approx((2 * HOUR, 4 * HOUR), rel=0.05)


def test_a_job_that_has_outlived_the_short_runs_is_one_of_the_long():
    world, experience = one_behind_another(), taught(0.1, 0.8, 0.1, gpus=8, hours=10)
    assert of_job(world, "running", experience).finish.likely_s == HOUR
    world.step(2 * HOUR)
    assert of_job(world, "running", experience).finish.likely_s == 8 * HOUR


@pytest.mark.parametrize(
    ("progress", "hours", "basis"),
    [
        (Progress(0.5, 2 * HOUR), 4, "progress"),
        (Progress(0.75, 2 * HOUR, done_at_start=0.5), 4, "progress"),
        (Progress(0.05, 2 * HOUR), 10, "progress"),  # its limit will stop it
        (Progress(0, 2 * HOUR), 10, "limits"),
        (Progress(0.99, HOUR), 10, "limits"),  # it should have ended long since
        (Progress(float("nan"), HOUR), 10, "limits"),
    ],
)
def test_reported_progress_gives_the_finish(progress, hours, basis):
    world = one_behind_another()
    world.step(2 * HOUR)
    forecast = of_job(world, "running", progress=progress)
    assert (forecast.finish.likely_s / HOUR, forecast.basis) == (hours, basis)


def test_reported_progress_moves_the_start_of_the_job_behind():
    world = one_behind_another()
    world.step(2 * HOUR)
    plans = plans_of(world, taught(1), {0: Progress(0.5, 2 * HOUR)})
    assert plans.jobs[1].start.likely_s == pytest.approx(4 * HOUR, rel=0.05)


def test_it_allows_for_the_urgent_jobs_that_arrive_every_day():
    world, experience = World(node("n")), taught(1)
    world.now_s = 10 * DAY
    world.start("running", 8, hours=2)
    world.submit("waiting", 8)
    assert of_job(world, "waiting", experience).start.likely_s - world.now_s == pytest.approx(2 * HOUR, rel=0.05)
    for day in range(10):
        for index in range(4):
            urgent = request(8, at_s=day * DAY + HOUR, project="other", priority=1)
            experience.note_submitted(replace(urgent, id=4 * day + index))
    assert 4 * HOUR <= of_job(world, "waiting", experience).start.likely_s - world.now_s <= 6.5 * HOUR


def test_an_array_longer_than_a_play_is_carried_on_at_its_throttle():
    world = World(node("n"))
    for index in range(200):
        world.submit(f"t{index}", group="array", group_limit=2)
    jobs = plan_forward(world.snapshot(), world.policy, Experience(), steps=10).jobs
    assert jobs[199].start.likely_s == pytest.approx(99 * HOUR, rel=0.02)


def test_a_job_that_nothing_will_let_in_has_no_forecast():
    world = World(node("n"), projects={"capped": Project(quotas=(gpu_quota(0, 1),))})
    world.start("service", 6, hours=ENDLESS_S / HOUR)
    world.submit("over its quota", 2, project="capped")
    world.submit("behind the service", 4)
    experience = taught(0.5)
    for index in range(50):  # so that the plays run out of steps, and not of events
        experience.note_submitted(replace(request(at_s=-index * 600), id=index))
    assert plan_forward(world.snapshot(), world.policy, experience, steps=5).jobs.keys() == {0}


def test_what_a_job_leaves_unspent_lets_the_next_one_start():
    world = World(node("n"), projects={"p": Project(headroom=Decimal(15))})
    for name in "ab":
        world.submit(name, hours=10, cost=Decimal(10))
    assert of_job(world, "b") is None
    assert of_job(world, "b", taught(0.2, hours=10)).start.likely_s == pytest.approx(2 * HOUR, rel=0.05)


@pytest.mark.parametrize("seed", range(6))
def test_the_simulator_and_the_worker_give_the_same_forecast_and_change_nothing(seed):
    world, experience = RandomWorld(seed), taught(0.2, 0.7, 1)
    while len(world.waiting) < 3:
        world.arrivals()
        world.step(60)
    snapshot, ids = world.snapshot(), [it.id for it in world.waiting.values()][:2]
    before = world.history.to_json(), experience.to_json()
    jobs = plans_of(world, experience).jobs
    assert forecast_jobs(snapshot, world.policy, experience, ids) == {it: jobs[it] for it in ids if it in jobs}
    assert (world.history.to_json(), experience.to_json()) == before


def test_playing_by_limits_is_what_happens_when_jobs_use_their_limits():
    world = World(node("n"))
    for index, (gpus, hours) in enumerate([(6, 3), (8, 1), (2, 2), (4, 5), (1, 9), (3, 1)]):
        world.submit(f"j{index}", gpus, hours=hours, user=f"u{index % 2}")
    foreseen = starts_by_limits(world.snapshot(), world.policy, range(6))
    world.tick()
    world.run_until(DAY)
    assert foreseen == {world.names.index(name): start_s for name, start_s in world.started_s.items()}
