import csv
from random import Random

import pytest
from django.core.management import CommandError

from tests.sim.test_simulate import Simulator, job


@pytest.fixture
def sim(tmp_path):
    return Simulator(tmp_path)


def forecasts(sim, jobs, *options, every=1):
    path = sim.folder / "forecasts.csv"
    sim.started = sim.starts(jobs, f"--forecasts={path}", f"--forecast-every={every}", *options)
    header, *rows = csv.reader(path.read_text().splitlines())
    assert header == ["id", "early_s", "likely_s", "late_s", "by_limits_s"]
    return {name: tuple(map(float, times)) for name, *times in rows}


def busy_day(count=30):
    dice = Random(1)
    return [(f"j{index}", index * 100, dice.choice([1, 2, 4]), 2000, dice.randint(50, 400)) for index in range(count)]


def test_every_nth_job_is_forecast_and_with_no_history_by_limits(sim):
    jobs = job("a", 0, 1, 1000, 500), job("b", 1, 3, 1000, 500), job("c", 2, 4, 100), job("d", 3, 4, 50_000)
    assert forecasts(sim, jobs, every=2) == {"b": (1, 1, 1, 1), "d": (3, 1101, 1101, 1101)}


@pytest.mark.parametrize("options", [(), ("--as-quotes",)])
def test_learned_run_times_beat_limits_and_leave_the_schedule_alone(sim, options):
    jobs = [job(*it) for it in busy_day()]
    foreseen = forecasts(sim, jobs, *options, every=3)
    assert sim.started == sim.starts(jobs)
    late = {name: times for name, times in foreseen.items() if int(name[1:]) > 12}
    likely, by_limits = (sum(abs(times[at] - sim.started[name]) for name, times in late.items()) for at in (1, 3))
    assert likely < by_limits / 2


def test_a_forecast_uses_nothing_from_the_future(sim):
    day = busy_day()
    foreseen = forecasts(sim, [job(*it) for it in day], every=20)
    now_s = day[19][1]
    assert sim.started["j19"] > now_s
    # No later job arrives, and all that have not ended by then run far longer.
    other = [job(*it[:4], 1999 if sim.started[it[0]] + it[4] > now_s else it[4]) for it in day[:20]]
    assert forecasts(sim, other, every=20) == foreseen


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--forecast-every=5"], "need --forecasts"),
        (["--forecasts={}/f.csv", "--forecast-every=0"], "at least 1"),
        (["--forecasts={}/f.csv", "--no-queue"], "no job waits"),
        (["--forecasts={}/out.csv"], "the same file"),
        (["--forecasts={}/jobs.csv"], "--forecasts would overwrite an input"),
        (["--forecasts={}/missing/f.csv"], "--forecasts must name a file"),
    ],
)
def test_options_that_make_no_sense_are_refused_before_anything_is_written(sim, options, message):
    with pytest.raises(CommandError, match=message):
        sim.starts([job("a", 0, 1, 10)], *(it.format(sim.folder) for it in options))
    assert {path.name for path in sim.folder.iterdir()} == {"nodes.csv", "jobs.csv"}
