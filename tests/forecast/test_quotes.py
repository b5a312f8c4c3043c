"""Forecasts of a job that the plans were made without. With no history they go by limits, so the times are exact."""

from dataclasses import replace
from decimal import Decimal

import pytest

from scheduler.core.decide import decide
from scheduler.core.types import ENDLESS_S, Project, Team
from scheduler.forecast.experience import Experience
from scheduler.forecast.plans import Plans, plan_forward
from scheduler.forecast.quoting import Quoter
from tests.core.random_worlds import RandomWorld
from tests.core.world import HOUR, World, gpu_quota, node, nodes
from tests.forecast.asking import plans_of, quote, request, taught


def hours_until(forecast):
    return forecast.start.likely_s / HOUR


def test_a_job_that_fits_starts_now_and_ends_by_its_limit():
    forecast = quote(World(node("n")), 8, hours=2)
    assert (forecast.now, forecast.start, forecast.basis) == (True, (0, 0, 0), "limits")
    assert forecast.finish.likely_s == forecast.mean_run_s == 2 * HOUR


@pytest.mark.parametrize(("hours", "now", "start"), [(2, True, 0), (4, False, 5)])
def test_a_shorter_limit_slips_in_before_a_job_that_is_next_in_line(hours, now, start):
    world = World(node("n"), order="arrival")
    world.start("running", 6, hours=3)
    world.submit("big", 8, hours=2)
    world.tick()
    forecast = quote(world, 2, hours=hours)
    assert (forecast.now, hours_until(forecast)) == (now, start)


@pytest.mark.parametrize(("priority", "start"), [(1, 1), (-1, 7)])
def test_priority_decides_its_place_in_the_queue(priority, start):
    world = World(node("n"))
    world.start("running", 8)
    for name in "abc":
        world.submit(name, 8, hours=2)
    assert hours_until(quote(world, 8, hours=2, priority=priority)) == start


def test_a_short_job_overtakes_long_ones_as_the_core_would_let_it():
    world = World(node("n"))
    world.start("running", 8)
    world.submit("long", 8, hours=10)
    assert hours_until(quote(world, 8, hours=0.1)) == 1
    assert hours_until(quote(world, 8, hours=100)) == 11


def test_each_gpu_model_has_its_own_wait():
    world = World(node("h"), node("a", model="A100"))
    world.start("on h", 8, hours=5, models=["H100"])
    world.start("on a", 8, hours=2, models=["A100"])
    waits = [hours_until(quote(world, 8, models=models)) for models in (["H100"], ["A100"], None)]
    assert waits == [5, 2, 2]
    assert hours_until(quote(world, 8, nodes=2)) == 5


def test_it_waits_for_cpus_as_well_as_gpus():
    world = World(node("n"))
    world.start("hog", 0, cpus=64, hours=3)
    world.start("short", 1, cpus=0)
    assert hours_until(quote(world, 1, cpus=4)) == 3


@pytest.mark.parametrize("level", ["project", "team"])
def test_it_waits_for_room_under_a_ceiling(level):
    quotas = (gpu_quota(0, 4),)
    projects = {"p": Project("t", quotas=quotas * (level == "project"))}
    world = World(*nodes(2), projects=projects, teams={"t": Team(quotas=quotas * (level == "team"))})
    world.start("own", 4, hours=3)
    world.start("another's", 1, project="q")
    assert hours_until(quote(world, 1)) == 3
    assert quote(world, 1, project="q").now


def test_it_waits_for_a_grant_to_begin():
    world = World(node("n"), projects={"p": Project(quotas=(gpu_quota(0, 4, from_s=6 * HOUR),))})
    assert hours_until(quote(world, 2)) == 6


def test_only_a_preemptible_job_borrows_an_idle_guarantee():
    world = World(node("n"), projects={"owner": Project(quotas=(gpu_quota(4),))})
    world.start("outside", 4, hours=3)
    world.start("brief", 1, project="owner")
    assert quote(world, 2, preemptible=True).now
    assert hours_until(quote(world, 2)) == 3


@pytest.mark.parametrize("window", ["booking", "maintenance"])
def test_it_keeps_out_of_a_window(window):
    world = World(node("n"))
    world.book("other", 8, 2, 5) if window == "booking" else world.maintain(["n"], 2, 5)
    assert quote(world, 8, hours=2).now
    assert hours_until(quote(world, 8, hours=3)) == 5
    assert quote(world, 8, hours=3, project="other").now == (window == "booking")


def test_an_urgent_job_starts_once_its_victims_may_be_evicted_and_have_left():
    world = World(node("n"), min_run_s=600, grace_s=30)
    world.start("victim", 8, hours=9, preemptible=True)
    assert quote(world, 8, priority=1).start.likely_s == 600
    world.step(1000)
    forecast = quote(world, 8, priority=1)
    assert (forecast.now, forecast.start.likely_s) == (False, 1030)
    assert hours_until(quote(world, 8)) == 9


@pytest.mark.parametrize(
    ("settings", "code"),
    [({"gpus": 16}, "never"), ({"gpus": 6}, "quota"), ({"cost": Decimal(6)}, "budget")],
)
def test_a_job_that_cannot_start_has_a_reason_instead(settings, code):
    ceiling = () if code == "never" else (gpu_quota(0, 4),)
    world = World(node("n"), projects={"p": Project(quotas=ceiling, headroom=Decimal(5))})
    quoter = Quoter(plans_of(world))
    assert quoter.forecast(request(**settings)) is None
    assert code in quoter.why_not(request(**settings)).code


def test_a_job_that_depends_on_others_starts_no_sooner():
    world = World(node("n"))
    world.start("running", 8, hours=2)
    quoter = Quoter(plans_of(world))
    assert [hours_until(quoter.forecast(request(), not_before_s=it * HOUR)) for it in (1, 4)] == [2, 4]


def test_history_shortens_the_wait_and_the_expected_run():
    world = World(node("n"))
    world.start("running", 8, hours=10)
    forecast = quote(world, 8, hours=10, experience=taught(0.1, 0.2, 0.3, gpus=8, hours=10))
    assert forecast.basis == "history"
    assert forecast.start.early_s < forecast.start.likely_s < forecast.start.late_s
    assert 1 <= hours_until(forecast) <= 3
    assert forecast.mean_run_s == pytest.approx(2 * HOUR, rel=0.1)


@pytest.mark.parametrize("content", [b"", b"plans", b"PK\x03\x04 cut short"])
def test_what_is_not_plans_is_refused(content):
    with pytest.raises(ValueError):  # noqa: PT011
        Plans.from_bytes(content)


def test_plans_of_many_lines_are_read_back_whole():
    world = World(*nodes(130, gpus=1))
    for index in range(340):
        world.submit(f"j{index}", hours=index + 1)
    world.tick()
    plans = plan_forward(world.snapshot(), world.policy, Experience())
    again = Plans.from_bytes(plans.to_bytes())
    assert (len(again.snapshot.running), len(again.snapshot.waiting)) == (130, 210)
    assert replace(again.snapshot, history=None) == replace(plans.snapshot, history=None)
    assert again.jobs == plans.jobs != {}


@pytest.mark.parametrize("seed", range(25))
def test_now_means_that_the_core_starts_it_now(seed):
    """One quoter answers for many jobs, in pools with every feature, and its answers never affect each other."""
    world = RandomWorld(seed)
    for _ in range(12):
        world.arrivals()
        world.upset()
        world.step(world.next_step_s())
    world.arrivals()
    snapshot, known = world.snapshot(), set(world.names)
    experience = taught(0.3, 0.9) if seed % 2 else Experience()
    for earlier in [*snapshot.waiting, *(it.request for it in snapshot.running)]:
        experience.note_submitted(replace(earlier, submitted_s=earlier.submitted_s - 20 * HOUR))
    experience.arrivals.recent[8:] = []
    quoter = Quoter(Plans.from_bytes(plan_forward(snapshot, world.policy, experience).to_bytes()))
    for _ in range(12):
        world.arrivals()
    for new in (it for name, it in world.waiting.items() if name not in known):
        plan = decide(replace(snapshot, waiting=(*snapshot.waiting, new)), world.policy)
        forecast = quoter.forecast(new)
        assert bool(forecast and forecast.now) == any(start.id == new.id for start in plan.starts)
        if forecast:
            assert world.now_s <= forecast.start.early_s <= forecast.start.likely_s <= forecast.start.late_s
            assert forecast.start.early_s <= forecast.finish.early_s <= forecast.finish.late_s < float("inf")


def test_a_job_that_starts_now_is_told_its_gpu_model():
    world = World(node("h"), node("a", model="A100"))
    world.start("running", 8, models=["H100"])
    assert quote(world).models == {"A100"}


def test_a_wide_pool_with_a_long_play():
    world = World(*nodes(400, gpus=1))
    for index in range(100):
        world.submit(f"j{index}", nodes=4, hours=index + 1)
    world.tick()
    assert hours_until(quote(world, nodes=400)) == 100


def test_no_start_is_forecast_behind_work_that_never_ends():
    world = World(node("n"))
    world.start("service", 6, hours=ENDLESS_S / HOUR)
    world.start("batch", 2, hours=3)
    experience = taught(1)
    assert hours_until(quote(world, 2, experience=experience)) == pytest.approx(3, rel=0.1)
    assert quote(world, 4, experience=experience) is None
