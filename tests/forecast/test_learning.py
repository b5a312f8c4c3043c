from dataclasses import replace
from random import Random

import pytest

from scheduler.core.types import ENDLESS_S
from scheduler.forecast import arrivals, run_times
from scheduler.forecast.calibration import Calibration, guess_from
from scheduler.forecast.experience import Experience
from tests.core.world import DAY, HOUR
from tests.forecast.asking import request, taught


@pytest.mark.parametrize(("bias", "scatter"), [(0, 0.1), (0, 1.5), (1, 0.5), (-1, 0.5)])
def test_ranges_come_to_hold_four_starts_in_five_however_wrong_the_plays_are(bias, scatter):
    dice, calibration, inside, late = Random(1), Calibration(), [], []
    for _ in range(1200):
        wait_s = dice.uniform(HOUR, DAY)
        guess = guess_from([0.9 * wait_s, wait_s, 1.1 * wait_s], 0, quoted=False)
        start, started_s = calibration.range(guess), wait_s * dice.lognormvariate(bias, scatter)
        inside.append(start.early_s <= started_s <= start.late_s)
        late.append(started_s > start.likely_s)
        calibration.note(guess, started_s)
    assert 750 <= sum(inside[200:]) <= 850
    assert sum(late[200:]) / 1000 == pytest.approx(0.5, abs=0.05)


def test_quotes_and_waiting_jobs_are_calibrated_apart():
    experience = Experience()
    experience.note_outcome(guess_from([HOUR], 0, quoted=True), DAY)
    assert (len(experience.of_quotes.errors), len(experience.of_jobs.errors)) == (1, 0)


def test_a_users_own_runs_count_for_more_than_everyones():
    experience = taught(0.9, user="others")
    assert experience.run_times.of(request()).at(0.5) == 0.9 * HOUR
    experience.note_ended(request(), 0.1 * HOUR)
    assert experience.run_times.of(request()).at(0.5) == 0.1 * HOUR


def test_a_service_teaches_nothing():
    experience, service = Experience(), request(hours=ENDLESS_S / HOUR)
    experience.note_submitted(service)
    experience.note_ended(service, HOUR)
    assert experience == Experience()


def test_experience_is_bounded_and_comes_back_whole(monkeypatch):
    monkeypatch.setattr(run_times, "MAX_LIKENESSES", 50)
    monkeypatch.setattr(arrivals, "MAX_ARRIVALS", 50)
    experience = Experience()
    for index in range(400):
        past = replace(request(at_s=index * 600, user=f"u{index}", models=["H100"]), id=index)
        experience.note_submitted(past)
        experience.note_ended(past, index)
        experience.note_outcome(guess_from([HOUR], 0, quoted=False), index)
    sizes = len(experience.run_times.parts), len(experience.arrivals.recent), len(experience.of_jobs.errors)
    assert (sizes, experience.basis) == ((50, 50, 300), "history")
    assert Experience.from_json(experience.to_json()) == experience
