"""What must hold for any input. The expected figures are worked out here, in exact fractions."""

import random
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import count, pairwise
from zoneinfo import ZoneInfo

import pytest
from django.db import DatabaseError, connection, transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from billing.ledger import Account, Usage, post_usage
from billing.models import Charge, Meter, Rate
from scheduler.jobs.models import Job
from tests.ledger.by_line import totals
from tests.ledger.playing import GIB, KWH, chores, total

MICROSECOND = timedelta(microseconds=1)
# Clocks that change by half an hour, at midnight, and on the first of a month, and a zone at a quarter past.
# The year is past, since governments change the rules of years to come.
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Havana", "Asia/Kathmandu"]
moments = st.integers(0, 364 * 86_400 * 10**6).map(lambda us: datetime(2020, 1, 1, tzinfo=UTC) + us * MICROSECOND)
prices = st.decimals(0, 50, places=6)
seeded = settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


@contextmanager
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def post(project, edges, units, source="a"):
    account = Account(project.pk, source)
    post_usage([Usage(account, source, Meter.GPU, *part, "X", units, since=edges[0]) for part in pairwise(edges)])
    return Charge.objects.filter(source=source)


def hours(start, end):
    return Fraction(max((end - start) // MICROSECOND, 0), 3_600_000_000)


@seeded
@given(
    edges=st.lists(moments, min_size=3, max_size=8, unique=True).map(sorted),
    windows=st.lists(moments, max_size=4),
    rates=st.dictionaries(moments, prices, min_size=1, max_size=3),
    units=st.decimals("0.001", 64, places=10),
)
def test_any_split_of_a_period_adds_up_to_the_whole(cast, edges, windows, rates, units):
    with undone():
        Rate.objects.bulk_create(Rate(meter="gpu", per_hour=price, effective_from=at) for at, price in rates.items())
        post(cast.vision, [edges[0], edges[-1]], units, "whole")
        lines = post(cast.vision, edges, units, "parts")
        whole = total(source="whole"), total("quantity", source="whole")
        assert (total(source="parts"), total("quantity", source="parts")) == whole
        parts = [totals(lines, *window) for window in pairwise(sorted([edges[0], edges[-1], *windows]))]
        assert (sum(part.cost for part in parts), sum(part.gpu_seconds for part in parts)) == whole


@seeded
@given(
    zone=st.sampled_from(ZONES),
    period=st.lists(moments, min_size=2, max_size=2, unique=True).map(sorted),
    rates=st.dictionaries(moments, prices, min_size=1, max_size=3),
)
def test_month_ends_rate_changes_and_clock_changes_are_exact(cast, settings, zone, period, rates):
    settings.TIME_ZONE = zone
    firsts = [datetime(2019 + month // 12, month % 12 + 1, 1, tzinfo=ZoneInfo(zone)) for month in range(11, 25)]
    terms = list(pairwise([*sorted(rates), datetime(2040, 1, 1, tzinfo=UTC)]))
    with undone():
        Rate.objects.bulk_create(Rate(meter="gpu", per_hour=price, effective_from=at) for at, price in rates.items())
        lines = list(post(cast.vision, period, Decimal(1)))
    for first, following in pairwise(firsts):
        start, end = max(first.astimezone(UTC), period[0]), min(following.astimezone(UTC), period[1])
        owed = sum(Fraction(rates[since]) * hours(max(start, since), min(end, until)) for since, until in terms)
        billed = [line for line in lines if line.month == first.date()]
        assert sum(Fraction(line.quantity) for line in billed) == hours(start, end) * 3600
        assert abs(sum(Fraction(line.amount) for line in billed) - owed) <= Fraction(len(billed), 10**10)


@pytest.mark.parametrize(("zone", "month", "length"), [("Europe/Berlin", 3, 743), ("America/Havana", 11, 721)])
def test_a_month_with_a_clock_change_has_its_real_hours(cast, settings, zone, month, length):
    settings.TIME_ZONE = zone
    lines = post(cast.vision, [datetime(year, 1, 1, tzinfo=UTC) for year in (2020, 2021)], Decimal(1))
    assert lines.get(month=f"2020-{month}-01").quantity == length * 3600


@contextmanager
def crash_at(statement):
    """The database is lost at that statement, as if the process had died there."""
    seen, crashed = count(), []

    def execute(run, sql, *rest):
        if "SAVEPOINT" not in sql and next(seen) == statement:
            crashed.append(sql)
            raise DatabaseError("The connection is lost.")
        return run(sql, *rest)

    with connection.execute_wrapper(execute), suppress(DatabaseError):
        yield crashed


@pytest.mark.parametrize("seed", range(8))
def test_repeated_late_and_reordered_reports_and_crashes_change_no_total(api, add_host, clock, seed):
    """A job on booked GPUs runs over a rate's change and a month's close. Its reports meet every mishap."""
    dice, host = random.Random(seed), add_host("gpu-1", gpus=4)
    api.operator.create("/rates", meter="energy", per_hour="0.31", effective_from="2030-01-31")
    api.operator.create("/rates", meter="gpu", gpu_model="H100", per_hour="2.9", effective_from="2030-01-31T23:30Z")
    clock.set("2030-01-31T23:00")
    api.manager.create("/reservations", resources={"gpus": 4}, duration="4h")
    job_id = api.owner.submit(gpus=3, resources={"cpus": 7, "memory": "10GB"})
    host.start(job_id)
    member, run_s, sent = host.member_of(job_id), 10_800, []

    def send(request):
        with crash_at(dice.randrange(60)) as crashed:
            assert host.http.post("/sync", request).status_code in (200, 409) or crashed

    def counts(second):
        share = min(second / run_s, 1)
        return {"id": member, "gpu_energy_j": 5 * KWH * share, "egress_bytes": int(2 * GIB * share)}

    before = 0
    for second in sorted(dice.sample(range(1, run_s + 3000), 12)):
        clock.advance(second - before)
        before, host.sequence = second, host.sequence + 1
        if second >= run_s:
            ending = {"ending": "exit", "exit_code": 0, "ended_ago_s": second - run_s, "totals": counts(run_s)}
            host.members[member] |= {"phase": dice.choice(["running", "exited"]), **ending}
        reading = counts(dice.choice([second, second, second / 2, 0]))  # It may be stale, or have begun again.
        request = {"node": host.name, "sequence": host.sequence, "members": [dict(host.members[member])]}
        sent.append(request | {"telemetry": {"members": [reading]}})
        # An age that arrives late cannot be told from a later end, so only a report without one is held back.
        earlier = [it for it in sent if "ended_ago_s" not in it["members"][0]]
        for request in [*dice.choices(earlier, k=2 * bool(earlier) * (second < run_s)), *sent[-1:] * dice.randrange(3)]:
            send(request)
        with crash_at(dice.randrange(40)):
            chores()
    clock.advance(20_000 - before)
    host.finish(job_id, ended_ago_s=20_000 - run_s, totals=counts(run_s))
    chores()

    owed = {"gpu": "25.5", "cpu": "0.42", "ram": "0.09", "energy": "1.55", "egress": "0.02"}
    for meter, amount in owed.items():
        assert total(reference=f"job:{job_id}", meter=meter) == Decimal(amount), meter
    assert Job.objects.get().cost == total(reference=f"job:{job_id}")
    assert total(reference__startswith="reservation") == Decimal("0.5") * Decimal("2.5") + Decimal("6.5") * Decimal(
        "2.9"
    )
