from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django.db import IntegrityError, transaction
from django.db.models import Sum

from billing.models import Charge, Rate
from billing.services import add_rate
from projects.actor import SYSTEM
from projects.errors import Invalid
from scheduler.control import metering
from scheduler.control.metering import meter_running_jobs

pytestmark = pytest.mark.usefixtures("clock")


def gpu_cost():
    return Charge.objects.filter(meter="gpu").aggregate(total=Sum("amount"))["total"]


def test_metering_stops_at_the_node_s_last_report_and_repeats_cost_nothing(api, host, clock):
    job_id = api.owner.submit(gpus=2)
    host.start(job_id)
    clock.advance(360)
    host.sync()
    clock.advance(60)
    for _ in range(3):
        meter_running_jobs()
    assert (api.owner.read("/usage")["gpu_seconds"], gpu_cost()) == (720, Decimal("0.5"))

    host.finish(job_id)
    meter_running_jobs()
    usage = api.owner.read("/usage?project=vision")
    assert (usage["gpu_seconds"], usage["cost"]) == (840, api.owner.job(job_id)["cost"])
    assert (usage["cpu_hours"], usage["energy_kwh"]) == (pytest.approx(16 * 420 / 3600), None)
    assert api.outsider.read("/usage")["gpu_seconds"] == 0


def test_an_outage_is_not_billed_while_the_outputs_of_a_job_that_ended_in_it_arrive(api, host, clock):
    job_id = api.owner.submit(gpus=1)
    host.start(job_id)
    clock.advance(1000)
    host.report(job_id, "running", ending="exit", exit_code=0, ended_ago_s=970)
    meter_running_jobs()
    clock.advance(20)
    host.finish(job_id, ended_ago_s=990)
    assert api.owner.read("/usage")["gpu_seconds"] == 30


@pytest.mark.parametrize(("second_ended_ago_s", "held_s"), [(950, 50), (0, 1000)])
def test_a_gang_pays_until_its_last_program_ends(api, add_host, clock, second_ended_ago_s, held_s):
    first, second = add_host("a", gpus=1), add_host("b", gpus=1)
    job_id = api.owner.submit(gpus=1, nodes=2)
    first.start(job_id)
    second.start(job_id)
    clock.advance(1000)
    first.finish(job_id, ended_ago_s=970)
    meter_running_jobs()
    second.finish(job_id, ended_ago_s=second_ended_ago_s)
    assert api.owner.read("/usage")["gpu_seconds"] == 2 * held_s


def test_a_crash_in_mid_accounting_changes_no_total(api, host, clock, monkeypatch):
    job_id = api.owner.submit(gpus=1)
    host.start(job_id)
    clock.advance(3600)
    host.sync()
    with monkeypatch.context() as patch:
        patch.setattr(metering, "update_all", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            meter_running_jobs()
    host.finish(job_id)
    assert gpu_cost() == Decimal("2.5")


def test_a_job_over_a_month_s_end_is_split_between_the_months(api, host, clock):
    clock.set("2030-01-31T23:00")
    job_id = api.owner.submit(gpus=2)
    host.start(job_id)
    clock.set("2030-02-01T02:00")
    host.finish(job_id)
    january, february = api.owner.read("/usage?from=2030-01-01&to=2030-02-01"), api.owner.read("/usage")
    assert (january["gpu_seconds"], february["gpu_seconds"]) == (2 * 3600, 4 * 3600)
    assert Decimal(january["cost"]) + Decimal(february["cost"]) == Decimal(api.owner.job(job_id)["cost"])
    assert api.owner.read("/usage?from=2030-02-01T01:34:57+01:00&to=2030-02-01T00:49:57Z")["gpu_seconds"] == 2 * 900


def test_a_new_rate_applies_from_its_date_and_the_closest_match_wins(api, host, clock):
    job_id = api.owner.submit(gpus=1)
    host.start(job_id)
    in_an_hour = datetime.now(UTC) + timedelta(hours=1)
    add_rate(actor=SYSTEM, meter="gpu", gpu_model="h100 80GB", per_hour=Decimal(4), effective_from=in_an_hour)
    add_rate(actor=SYSTEM, meter="gpu", per_hour=Decimal(99))
    clock.advance(3 * 3600)
    host.finish(job_id)
    charges = Charge.objects.filter(meter="gpu").order_by("started_at")
    assert list(charges.values_list("per_hour", "amount")) == [(Decimal("2.5"), Decimal("2.5")), (4, 8)]


def test_a_gpu_with_no_rate_is_flagged(api, add_host, clock):
    host = add_host("new", gpus=1, model="Prototype X")
    job_id = api.owner.submit(gpus=1)
    host.start(job_id)
    clock.advance(60)
    host.finish(job_id)
    assert api.owner.read("/usage")["unpriced_gpu_seconds"] == 60


def test_a_mig_slice_pays_its_share(api, add_host, clock):
    host = add_host("mig")
    piece = {"uuid": "MIG-1", "index": 0, "model": "NVIDIA A100-SXM4-80GB", "mig_profile": "3g.40gb"}
    host.sync(inventory=host.inventory | {"gpus": [piece]})
    job_id = api.owner.submit(resources={"mig": "3g.40gb"})
    host.start(job_id)
    clock.advance(700)
    host.finish(job_id)
    assert api.owner.read("/usage")["gpu_seconds"] == pytest.approx(300)


@pytest.mark.parametrize(
    ("given", "field"),
    [
        ({"per_hour": Decimal(-1)}, "per_hour"),
        ({"effective_from": datetime(2029, 1, 1, tzinfo=UTC)}, "effective_from"),
        ({"meter": "cpu", "gpu_model": "A100"}, "gpu_model"),
    ],
)
def test_a_wrong_rate_is_refused(cast, given, field):
    with pytest.raises(Invalid, match=f"^{field}: "):
        add_rate(actor=SYSTEM, **{"meter": "gpu", "per_hour": Decimal(1)} | given)


def test_the_database_keeps_the_ledger_as_it_was_posted(api, host, clock):
    job_id = api.owner.submit()
    host.start(job_id)
    clock.advance(1)
    host.finish(job_id)
    again = Charge.objects.first()
    again.pk = None
    for tamper in (lambda: Charge.objects.update(amount=0), Charge.objects.all().delete, again.save):
        with pytest.raises(IntegrityError), transaction.atomic():
            tamper()
    with pytest.raises(IntegrityError), transaction.atomic():
        Rate.objects.update(per_hour=0)
