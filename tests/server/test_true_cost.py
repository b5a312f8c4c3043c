import random
from datetime import date, timedelta
from decimal import Decimal

import pytest

from billing.fleet.costing import Asset, Basis, Day, Figures, amortisation, cost_fleet
from billing.models import FleetEnergy, Meter
from scheduler.control.power import sample_power
from tests.support.fleet import list_hardware
from tests.support.lines import H100, hold

APRIL = "/fleet?from=2021-04-01&to=2021-05-01"
DAY_S = Decimal(86_400)


def amounts(figures, *names):
    return [Decimal(figures[name]) for name in names]


@pytest.fixture
def april(request, clock):
    clock.set("2021-01-01")
    request.getfixturevalue("cast")  # Its rates must be older than the month.
    clock.set("2021-05-10")


def test_a_worked_month(april, api, cast):
    """The month of docs/true-cost.md."""
    list_hardware(api)
    for day in range(1, 16):  # The first half of the month was measured, at 300 W a GPU.
        FleetEnergy.objects.create(day=date(2021, 4, day), gpu_model=H100, seconds=8 * 86_400, joules=8 * 86_400 * 300)
    hold(cast.vision, "2021-04-01", 720, 4, busy=0.5, idle=0.25)
    hold(cast.vision, "2021-04-01", 720, 20, Meter.CPU)
    hold(cast.speech, "2021-04-01", 720, 4, simulated=True)
    report = api.operator.read(f"{APRIL}&target=80")
    fleet, (kind,) = report["fleet"], report["kinds"]
    assert (fleet["measured_kwh"], fleet["estimated_kwh"]) == (pytest.approx(864), pytest.approx(1440 + 1440))
    assert amounts(fleet, "amortisation", "power", "overhead", "total") == [
        4500,
        Decimal("1123.2"),
        1404,
        Decimal("7027.2"),
    ]
    assert amounts(fleet, "used", "held_idle", "unallocated") == [
        Decimal("2635.2"),
        Decimal("878.4"),
        Decimal("3513.6"),
    ]
    assert amounts(fleet, "recovered") == [7200 + 288]
    assert amounts(kind, "break_even", "suggested_rate", "present_rate") == [
        Decimal("1.525"),
        Decimal("1.425"),
        Decimal("2.5"),
    ]
    assert (kind["utilisation"], report["caveats"]) == (0.5, [])


def test_what_is_not_known_is_said(april, api, cast):
    hardware, site = list_hardware(api, watts_per_gpu=None, gpus=1)
    api.operator.request("DELETE", f"/site-costs/{site}")
    hold(cast.vision, "2021-04-01", 24, 2)
    hold(cast.vision, "2021-04-01", 2, 1, gpu_model="Tesla T4")
    caveats = " ".join(api.operator.read(APRIL)["caveats"])
    for said in ("No site costs", "Tesla T4 is not in the hardware list", "More H100 GPUs", "720.0 GPU-hours"):
        assert said in caveats
    api.operator.change(f"/hardware/{hardware}", retired_on="2021-04-16")
    assert amounts(api.operator.read(APRIL)["fleet"], "total") == [2250]


@pytest.mark.parametrize("bought", [date(2020, 1, 1), date(2020, 1, 31), date(2020, 2, 29), date(2021, 7, 17)])
def test_amortisation_is_even_by_month_and_comes_to_the_price_less_the_residual(bought):
    asset = Asset("", 0, 0, Decimal(1300), Decimal(100), 12, bought)
    days = {bought + timedelta(n): amortisation(asset, bought + timedelta(n)) for n in range(400)}
    assert round(sum(days.values()), 10) == 1200
    assert round(sum(cost for day, cost in days.items() if day.month == 11), 10) == 100


def test_the_parts_always_add_up_and_none_is_negative():
    dice = random.Random(5)
    first = date(2030, 1, 25)
    days = [Day(first + timedelta(n), DAY_S, DAY_S) for n in range(10)]
    for _ in range(100):
        assets = [
            Asset(
                model,
                8 * bool(model),
                dice.choice([0, 64]),
                Decimal(dice.randrange(10**6)),
                Decimal(0),
                dice.randint(1, 60),
                first + timedelta(dice.randint(-400, 9)),
                None,
                Decimal(dice.randrange(999)),
            )
            for model in dice.choices(["A100", "a100 80GB", "H100", ""], k=dice.randint(0, 5))
        ]
        observed = {}
        for day in days:
            held = DAY_S * dice.randrange(20)
            observed[day.date] = {
                dice.choice(["NVIDIA A100 80GB", H100, ""]): Figures(held, held * dice.randrange(4) / 3)
            }
        basis = Basis(date.min, Decimal("0.31"), Decimal("1.37"), Decimal(dice.choice([0, 1000])))
        costing = cost_fleet(assets, [basis], days, observed)
        for it in (*costing.by_kind.values(), costing.whole):
            assert min(it.used, it.held_idle, it.unallocated) >= 0
            assert it.used + it.held_idle + it.unallocated == it.amortisation + it.power + it.overhead
        serving = [(it, day) for it in assets for day in days if it.purchased_on <= day.date]
        power = sum(it.host_watts * 24 / 1000 for it, _ in serving) * basis.tariff * basis.pue
        overhead = basis.overhead_per_month * (Decimal(7) / 31 + Decimal(3) / 28)
        expected = sum(amortisation(it, day.date) for it, day in serving) + power + overhead
        assert abs(costing.whole.total - expected) < Decimal("0.08")


def test_gpus_that_no_job_holds_are_measured_and_a_card_counts_once(add_host, clock):
    slices = [
        {"uuid": f"MIG-{n}", "index": 1, "model": "A100", "mig_profile": "1g.10gb", "card": "GPU-b"} for n in "12"
    ]
    host, simulated = add_host("a", gpus=1), add_host("pretend", gpus=1, runtime="simulated")
    host.sync(inventory=host.inventory | {"gpus": host.inventory["gpus"] + slices})

    def read(joules):
        cut = [{"uuid": it["uuid"], "power_w": 50} for it in slices]
        host.sync(telemetry={"gpus": [{"uuid": "GPU-a-0", "energy_j": joules, "power_w": 70}, *cut]})
        simulated.sync(telemetry={"gpus": [{"uuid": "GPU-pretend-0", "power_w": 700}]})
        sample_power()
        sample_power()
        clock.advance(60)

    clock.set("2030-01-01T23:59:30")
    for joules in (1000, 7000, 10):  # 100 W over midnight, and then the driver is loaded again.
        read(joules)
    found = {(row.day.day, row.gpu_model): (row.joules, row.seconds) for row in FleetEnergy.objects.all()}
    assert found == {
        (1, H100): (3000, 30),
        (2, H100): (3000 + 4200, 90),
        (1, "A100"): (1500, 30),
        (2, "A100"): (4500, 90),
    }
