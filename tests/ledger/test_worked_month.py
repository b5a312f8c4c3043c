"""The worked month of docs/costs.md, three ways: as printed, by plain arithmetic, and as GPUyard bills it."""

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from math import floor
from pathlib import Path
from zoneinfo import ZoneInfo

from projects.actor import SYSTEM
from projects.models import Storage
from projects.services.volumes import create_volume
from tests.ledger.playing import GIB, KWH, checkpoint, chores, fail_gpu, finish, survey

PAGE = Path(__file__).parents[2] / "docs/costs.md"


def printed():
    """The rows of its statement: the line, how it is worked out, the price and the amount."""
    table = PAGE.read_text().partition("| Line | Quantity | Price | Amount |")[2].partition("\n\n")[0]
    return [[cell.strip(" *") for cell in row.split("|")[1:-1]] for row in table.splitlines()[2:]]


def value(text):
    """Of sums, products and quotients, written without brackets."""
    result = Fraction(0)
    for term in re.split(r" \+ | (?=− )", text):
        product = Fraction(-1 if term.startswith("−") else 1)
        for factor in term.lstrip("− ").split(" × "):
            product *= Fraction(factor)
        result += product
    return result


def cents(amount):
    return Fraction(floor(abs(amount) * 100 + Fraction(1, 2)), 100) * (1 if amount > 0 else -1)


def test_the_page_s_arithmetic_is_right():
    *lines, (_, _, _, rounding), (_, _, _, total) = printed()
    exact = [value(quantity) * value(price or "1") for _, quantity, price, _ in lines]
    assert [cents(amount) for amount in exact] == [value(line[3]) for line in lines]
    assert cents(sum(exact)) == value(total) == sum(map(cents, exact)) + value(rounding)


def test_the_statement_matches_it_to_the_cent(api, cast, add_host, clock, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    host, cut = add_host("gpu-1", gpus=4), add_host("gpu-2")
    piece = {"uuid": "MIG-1", "index": 0, "model": "NVIDIA A100-SXM4-80GB", "mig_profile": "3g.40gb"}
    cut.sync(inventory=cut.inventory | {"gpus": [piece]})
    Storage.objects.create(name="shared", path="/mnt")
    create_volume(actor=SYSTEM, project=cast.vision, name="data")
    api.operator.create("/rates", meter="energy", per_hour="0.30")
    api.operator.create("/rates", meter="gpu", gpu_model="H100", per_hour="2.80", effective_from="2030-03-15")
    api.operator.create("/rates", meter="gpu", gpu_model="H100", per_hour="1.00", preemptible=True)

    def at(text, hours_later=0):
        moment = datetime.fromisoformat(f"2030-{text}").replace(tzinfo=ZoneInfo("Europe/Berlin")).astimezone(UTC)
        clock.set((moment + timedelta(hours=hours_later)).isoformat())
        chores()

    def start(when, gpus, cpus, on=host, who=api.owner, **keys):
        at(when)
        resources = {"cpus": cpus, "memory": f"{8 * cpus}GB"} | ({} if gpus else {"mig": "3g.40gb", "gpus": None})
        job_id = who.submit(gpus=gpus, resources=resources, time_limit="2d", **keys)
        on.start(job_id)
        return job_id

    def end(when, job_id, on=host, **counts):
        at(when)
        finish(on, job_id, **counts)

    first = start("02-28 22:00", 2, 8)
    at("02-28 23:30")
    host.sync()
    at("03-01 01:00")
    end("03-01 04:00", first)
    for hour in range(0, 49, 4):
        at("03-10 00:00", hour)
        survey(host, "/mnt", *[("vision", "data", 500)] * (hour < 48))
    end("03-15 09:30", start("03-14 18:00", 4, 32), gpu_energy_j=38.25 * KWH, egress_bytes=int(12.5 * GIB))
    end("03-20 17:20", start("03-20 10:00", 0, 4, on=cut), on=cut)
    fourth = start("03-22 08:00", 4, 16, preemptible=True)
    at("03-22 11:00")
    checkpoint(host, fourth)
    at("03-22 12:15")
    fail_gpu(host, fourth)
    api.owner.post(f"/jobs/{fourth}/cancel")
    api.manager.create("/reservations", resources={"gpus": 4}, starts_at="2030-03-25T09:00", duration="8h")
    end("03-25 13:00", start("03-25 10:00", 2, 8))
    end("03-25 16:00", start("03-25 14:00", 1, 1, who=api.outsider, preemptible=True))
    api.operator.create("/corrections", project="vision", amount="-20", reason="Slow storage on 12 March")
    last = start("03-30 22:00", 1, 8)
    at("04-01 00:30")
    host.sync()
    end("04-01 06:00", last)

    (statement,) = api.owner.read("/statements?month=2030-03")["results"]
    billed = [Fraction(line["amount"]) for line in statement["lines"]]
    assert [*billed, Fraction(statement["total"])] == [value(row[3]) for row in printed()]
