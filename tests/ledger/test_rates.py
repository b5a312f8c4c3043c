from decimal import Decimal

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from billing.currency import currency_conflict
from billing.models import Rate
from billing.pricing import Holding, hourly_price
from billing.queries import load_prices
from billing.services import add_rates
from portal.config.startup import require_ledger_s_currency
from projects.actor import SYSTEM
from projects.errors import Invalid
from scheduler.costs.unpriced import flag_gaps_in_rates
from tests.ledger.playing import refusal, total
from tests.support.lines import H100, hold

pytestmark = pytest.mark.usefixtures("clock")
GPU = {"meter": "gpu", "gpu_model": "H100"}


@pytest.mark.parametrize(
    ("queue", "preemptible", "price"), [("normal", False, 3), ("normal", True, 1), ("night", True, 2)]
)
def test_a_job_pays_the_closest_rate_which_is_also_the_quoted_one(api, host, clock, queue, preemptible, price):
    api.operator.create("/queues", name="night")
    api.operator.create("/rates", meter="gpu", gpu_model="H100 80GB", per_hour=3)
    api.operator.create("/rates", **GPU, preemptible=True, per_hour=1)
    api.operator.create("/rates", **GPU, queue="night", per_hour=2)
    api.operator.create("/rates", meter="gpu", queue="night", preemptible=True, per_hour=99)
    job_id = api.owner.submit(gpus=1, queue=queue, preemptible=preemptible)
    host.start(job_id)
    clock.advance(3600)
    host.finish(job_id)
    holding = Holding(H100, gpus=Decimal(1), queue=queue, preemptible=preemptible)
    assert total(meter="gpu") == hourly_price(load_prices(), holding, timezone.now()).total == price


def test_after_a_rate_s_last_date_the_earlier_one_is_back(api, cast):
    api.operator.create("/rates", **GPU, per_hour=1, effective_from="2030-01-02", effective_until="2030-01-03")
    assert [line.amount for line in hold(cast.vision, "2030-01-01T12:00", 48)] == [30, 24, 30]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"per_hour": "-0.01"}, "per_hour: A rate cannot be negative"),
        ({"per_hour": "NaN"}, "per_hour: A valid number"),
        (
            {"effective_from": "2030-03-01", "gpu_model": " h100"},
            "effective_from: This overlaps the rate for H100 at 2",
        ),
        ({"effective_from": "2030-03-31"}, "from 2030-03-01 00:00 UTC until 2030-04-01 00:00 UTC"),
        ({"effective_from": "2030-02-01", "effective_until": "2030-03-02"}, "effective_until: This overlaps"),
        ({"effective_from": "2030-05-01", "effective_until": "2030-05-01"}, "effective_until: This is not after"),
        ({"effective_from": "2029-12-01"}, "cannot change the past"),
        ({"queue": "norml"}, "Did you mean 'normal'?"),
        ({"meter": "energy", "gpu_model": "", "preemptible": False}, "preemptible: Only a GPU rate"),
    ],
)
def test_a_wrong_rate_is_refused_with_its_cause(api, given, cause):
    api.operator.create("/rates", **GPU, per_hour=2, effective_from="2030-03-01", effective_until="2030-04-01")
    assert cause in refusal(api.operator.post("/rates", GPU | {"per_hour": 1} | given))
    api.operator.create("/rates", **GPU, per_hour=1, effective_from="2030-02-01", effective_until="2030-03-01")
    api.operator.create("/rates", **GPU, per_hour=1, effective_from="2030-04-01")


def test_rates_that_overlap_each_other_are_all_refused(cast):
    before, now = Rate.objects.count(), timezone.now()
    rates = [Rate(meter="gpu", gpu_model=name, per_hour=1, effective_from=now) for name in ("X1", "X2", "x1")]
    with pytest.raises(Invalid, match="overlaps the rate for X1"):
        add_rates(actor=SYSTEM, rates=rates)
    assert Rate.objects.count() == before


def test_only_a_rate_that_is_yet_to_take_effect_can_be_withdrawn(api, clock):
    clock.set("2990-01-01")  # The database's guard goes by the real time.
    soon, later = (api.operator.create("/rates", **GPU, per_hour=9, effective_from=f"2990-0{n}-01") for n in (2, 3))
    clock.set("2990-02-01")
    assert "has taken effect" in refusal(api.operator.request("DELETE", f"/rates/{soon['id']}"))
    assert api.operator.request("DELETE", f"/rates/{later['id']}").status_code == 204
    assert [rate["id"] for rate in api.owner.read("/rates?all=true")["results"] if rate["id"] >= soon["id"]] == [
        soon["id"]
    ]


def test_a_queue_that_rates_name_keeps_its_name(api):
    api.operator.create("/rates", **GPU, queue="normal", per_hour=9)
    assert "would stop applying" in refusal(api.operator.request("PATCH", "/queues/normal", {"name": "day"}))


def test_operators_hear_once_of_hardware_with_no_rate_until_it_has_one(api, web, add_host, host):
    add_host("new", gpus=2, model="Prototype X")
    for _ in range(2):
        flag_gaps_in_rates()
    assert [notice["title"] for notice in api.operator.read("/notices")["results"]] == ["Prototype X has no rate"]
    assert "Prototype X has no rate (2 in the pool)" in web.operator.get("/costs/rates/").text

    rate = {"meter": "gpu", "gpu_model": "Prototype X", "per_hour": "0"}
    assert web.operator.post("/costs/rates/", rate | {"preemptible": "yes"}).status_code == 302
    assert "has no rate for some queues, clusters or kinds of job" in web.operator.get("/costs/rates/").text
    assert web.operator.post("/costs/rates/", rate).status_code == 302
    assert "Prototype X has no rate" not in web.operator.get("/costs/rates/").text


def test_the_first_charge_fixes_the_currency(transactional_db, cast, settings):
    settings.GPUYARD_CURRENCY = "EUR"
    assert currency_conflict() is None
    hold(cast.vision, "2030-01-01", 1)
    require_ledger_s_currency()
    settings.GPUYARD_CURRENCY = "USD"
    with pytest.raises(ImproperlyConfigured, match="the ledger is kept in EUR"):
        require_ledger_s_currency()
