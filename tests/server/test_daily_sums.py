"""Reports read daily sums. Whatever has been summed so far, they must say what the ledger says."""

import random
import threading
from datetime import date, timedelta
from decimal import Decimal
from itertools import pairwise
from operator import itemgetter

import pytest
from django.db import connection, transaction
from django.utils import timezone

from billing.models import Charge, DailyCost, Meter, UnsummedCharge
from billing.months import month_start
from billing.reports import summing
from billing.reports.outlook import forecast
from billing.reports.ranking import Ranking, top_references
from billing.reports.summing import sum_new_charges
from billing.reports.sums import Selection, add_up, spend, spend_by_project
from projects.models import Project
from tests.ledger.by_line import totals
from tests.support.lines import at, hold

ALL = Project.objects.all()


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "America/Havana", "Asia/Kathmandu"])
def test_any_split_of_a_period_adds_up_and_agrees_with_the_lines(cast, settings, monkeypatch, zone):
    settings.TIME_ZONE = zone
    monkeypatch.setattr(summing, "_LINES_PER_BATCH", 7)
    dice = random.Random(zone)
    start, end = at("2030-10-24"), at("2030-11-08")  # over a month's end and two changes of clocks

    def some_moment():
        return start + (end - start) * dice.random() * 0.8

    for number in range(40):
        project, meter = dice.choice([cast.vision, cast.speech]), dice.choice([Meter.GPU, Meter.CPU])
        hours = dice.choice([0.01, 1.9, 70]) * dice.random()
        hold(project, some_moment(), hours, dice.randint(1, 7), meter, idle=0.3, job=number % 9)
        if number == 25:
            sum_new_charges()
    whole = sum(Charge.objects.values_list("amount", flat=True))
    measures = ["cost", "gpu_seconds", "idle_gpu_seconds", "idle_cost"]
    for _ in ("with some lines waiting", "with all summed"):
        periods = list(pairwise([start, *sorted(some_moment() for _ in range(3)), end]))
        parts = [add_up(Selection(ALL, *period), measures)[0] for period in periods]
        summed = {name: sum(part[name] or 0 for part in parts) for name in measures}
        assert summed == add_up(Selection(ALL, start, end), measures)[0]
        assert summed["cost"] == whole > 0
        for period, part in zip(periods, parts, strict=True):
            assert (part["cost"] or 0) == totals(Charge.objects.all(), *period).cost
            for by in (["day"], ["reference"], ["day", "project_id"]):
                assert sum(row["cost"] for row in add_up(Selection(ALL, *period), ["cost"], by)) == (part["cost"] or 0)
        sum_new_charges()
    assert not UnsummedCharge.objects.exists()


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu"])
def test_jobs_rank_as_their_exact_sums_do_over_whole_months_and_parts_of_them(cast, settings, zone):
    settings.TIME_ZONE, dice = zone, random.Random(zone)
    for number in range(60):
        began = at("2030-01-20") + timedelta(days=80 * dice.random())
        hold(cast.vision, began, 200 * dice.random(), dice.randint(1, 7), idle=0.1 + dice.random() / 2, job=number % 17)
        if number in (20, 45):
            sum_new_charges()
    february, march, april = (month_start(date(2030, month, 1)) for month in (2, 3, 4))
    for period in [(february, march), (february, april), (at("2030-01-25T07:00"), at("2030-04-03T09:00"))]:
        selection = Selection(ALL, *period)
        sums = add_up(selection, ["cost", "idle_cost"], ["reference"])
        dearest, idlest = (
            [row["reference"] for row in sorted(sums, key=itemgetter(name), reverse=True)]
            for name in ("cost", "idle_cost")
        )
        found = top_references(selection, [Ranking(("cost",), 5, skip=2), Ranking(("idle_cost",), 99)])
        assert found == [dearest[2:7], idlest]
        assert len(idlest) > 7


def test_days_follow_the_billing_time_zone_also_after_it_changes(cast, settings):
    def gpu_hours():
        sum_new_charges()
        return {row.day.day: row.gpu_seconds / 3600 for row in DailyCost.objects.all()}

    hold(cast.vision, "2030-03-30T20:00", 30)
    assert gpu_hours() == {30: 4, 31: 24, 1: 2}
    settings.TIME_ZONE = "Europe/Berlin"
    assert gpu_hours() == {30: 3, 31: 23, 1: 4}


def test_a_crash_while_summing_changes_no_total(cast):
    hold(cast.vision, "2030-01-01", 2)
    with transaction.atomic():
        assert sum_new_charges() == 1
        transaction.set_rollback(True)
    assert (sum_new_charges(), sum_new_charges()) == (1, 0)
    assert spend_by_project(ALL, at("2030-01-01"), at("2030-02-01")) == {cast.vision.pk: 5}
    assert spend(Project.objects.none(), at("2030-01-01"), at("2030-02-01")) == 0


@pytest.mark.django_db(transaction=True)
def test_a_line_that_commits_after_a_later_one_was_summed_is_not_lost(cast):
    posted, may_commit = threading.Event(), threading.Event()

    def post_slowly():
        with transaction.atomic():
            hold(cast.vision, "2030-01-01", 2)
            posted.set()
            may_commit.wait(30)
        connection.close()

    slow = threading.Thread(target=post_slowly)
    slow.start()
    assert posted.wait(30)
    hold(cast.vision, "2030-01-01", 4)
    assert sum_new_charges() == 1
    may_commit.set()
    slow.join()
    assert sum_new_charges() == 1
    assert list(DailyCost.objects.values_list("day", "cost")) == [(date(2030, 1, 1), 15)]


@pytest.mark.parametrize(
    ("began", "spent", "expected"),
    [("2030-04-01", 630, 1800), ("2030-04-09", 150, 1320), ("2030-04-11", 30, 615)],
)
def test_the_forecast_carries_the_recent_pace_to_the_month_s_end(cast, clock, began, spent, expected):
    """One H100 costs 60 a day. Less than a day of history counts as a whole one."""
    clock.set("2030-04-11T12:00")
    hold(cast.vision, began, (timezone.now() - at(began)) / timedelta(hours=1))
    outlook = forecast(ALL, at("2030-04-01"), at("2030-05-01"), timezone.now())
    assert (outlook.spent, outlook.expected) == (Decimal(spent), Decimal(expected))
