"""Reports and exports, through the API."""

import asyncio
import csv
import io
import json
import re
from decimal import Decimal

import pytest
from a2wsgi import WSGIMiddleware

from billing.exports import lines
from billing.ledger import Account, Usage, adjustment, post, post_usage
from billing.models import ClosedMonth, Kind, Meter
from billing.reports.summing import sum_new_charges
from portal.config.stalls import serve_unless_stalled, while_wanted
from projects.models import Team
from tests.support.lines import H100, at, hold

MARCH = "from=2030-03-01&to=2030-04-01"
A100 = "NVIDIA A100-SXM4-80GB"


@pytest.fixture
def march(cast, clock):
    """An H100 costs 2.50 an hour, an A100 1.50 and a CPU 0.02."""
    clock.set("2030-03-21")
    cast.vision.team = Team.objects.create(slug="research")
    cast.vision.save()
    first = {"job": 1, "user": cast.owner, "job_name": "finetune", "scenario": "training"}
    hold(cast.vision, "2030-02-28T22:00", 12, 2, busy=0.5, idle=0.25, **first)  # 50 in March, and 12.50 of it idle
    hold(cast.vision, "2030-03-01", 10, 10, Meter.CPU, **first)  # 2
    hold(cast.vision, "2030-03-05", 40, 1, idle=1, job=2, user=cast.teammate, gpu_model=A100)  # 60
    sum_new_charges()
    hold(cast.speech, "2030-03-18", 4, 7, busy=1, job=3, user=cast.outsider, simulated=True)  # 70
    hold(cast.speech, "2030-03-18", 1, 1, job=4, user=cast.outsider, gpu_model="Unheard Of")
    post([adjustment(Account(cast.vision.pk, "project:vision"), Kind.CREDIT, Decimal(-7), "Outage", at("2030-03-20"))])


def costs(report):
    return [(row["name"], Decimal(row["cost"])) for row in report["results"]]


def download(caller, query):
    response = caller.get(f"/usage/download?{query}")
    assert response.status_code == 200, response.content
    return b"".join(response.streaming_content).decode()


def table(caller, query):
    return list(csv.DictReader(io.StringIO(download(caller, query), newline="")))


def test_every_grouping_adds_up_to_the_same_total_and_each_row_can_be_opened(api, march):
    expected = {
        "team": [("research", 105), ("No team", 70)],
        "project": [("vision", 105), ("speech", 70)],
        "user": [("outsider", 70), ("teammate", 60), ("owner", 52), ("No user", -7)],
        "gpu_model": [(H100, 122), (A100, 60), ("Unheard Of", 0), ("No GPU", -7)],
        "scenario": [("batch", 130), ("training", 52), ("No scenario", -7)],
        "job": [("job:3", 70), ("job:2", 60), ("finetune", 52), ("job:4", 0), ("project:vision", -7)],
    }
    for by, rows in expected.items():
        report = api.operator.read(f"/usage/report?by={by}")
        assert costs(report) == rows
        assert Decimal(report["total"]["cost"]) == sum(Decimal(day["cost"]) for day in report["days"]) == 175
        for row in report["results"]:
            only = f"{'reference' if by == 'job' else by}={row['key']}"
            assert api.operator.read(f"/usage?{only}")["cost"] == row["cost"]
        assert sum(Decimal(row["cost"]) for row in table(api.operator, f"by={by}")) == 175


def test_a_report_tells_waste_simulation_missing_rates_and_the_month_s_end(api, march):
    report = api.operator.read("/usage/report")
    assert [(row["key"], row["user"], Decimal(row["idle_cost"])) for row in report["waste"]] == [
        ("job:2", "teammate", 60),
        ("job:1", "owner", Decimal("12.5")),
    ]
    total = report["total"]
    assert (Decimal(total["simulated_cost"]), total["unpriced_gpu_seconds"]) == (70, 3600)
    assert [total[f"{state}_gpu_seconds"] / 3600 for state in ("busy", "idle", "unknown")] == [38, 45, 6]
    assert {part: Decimal(cost) for part, cost in report["by_meter"].items() if Decimal(cost)} == {
        "gpu": 180,
        "cpu": 2,
        "credits": -7,
    }
    assert Decimal(report["forecast"]["expected"]) == 175 + 11 * 10  # The last week used 70, and 11 days are left.
    assert api.operator.read("/usage/report?from=2030-02-01&to=2030-03-01")["forecast"] is None


def test_filters_pages_and_what_a_member_sees(api, march):
    assert costs(api.owner.read("/usage/report")) == [("vision", 105)]
    assert costs(api.owner.read("/usage/report?user=outsider")) == []
    assert {row["project"] for row in table(api.outsider, MARCH) + table(api.outsider, "month=2030-03")} == {"speech"}
    assert costs(api.operator.read("/usage/report?gpu_model=a100")) == [("vision", 60)]
    assert costs(api.operator.read("/usage/report?gpu_model=A10")) == []
    assert costs(api.operator.read("/usage/report?simulated=true")) == [("speech", 70)]
    assert costs(api.operator.read("/usage/report?from=2030-03-05T06:00:00Z&to=2030-03-05T08:00:00Z")) == [
        ("vision", 3)
    ]
    second = api.operator.read(api.operator.read("/usage/report?by=job&limit=3")["next"])
    assert ([row["key"] for row in second["results"]], second["next"]) == (["job:4", "project:vision"], None)


@pytest.mark.parametrize(
    ("path", "status", "field"),
    [
        ("report?by=colour", 400, "by"),
        ("report?from=1990-01-01", 400, "to"),
        ("report?team=reserch", 404, "team"),
        ("report?user=nobody", 404, "user"),
        ("report?scenario=%00", 400, "scenario"),
        ("download?format=xlsx", 400, "format"),
        ("download?format=focus&by=team", 400, "by"),
        ("download?month=March", 400, "month"),
        ("download?month=2030-03&to=2030-04-01", 400, "month"),
    ],
)
def test_a_wrong_question_is_refused(api, path, status, field):
    response = api.operator.get(f"/usage/{path}")
    assert (response.status_code, response.json()["errors"][0]["field"]) == (status, field)


def test_exports_add_up_to_the_report_for_any_period(api, march, monkeypatch):
    monkeypatch.setattr(lines, "_BATCH", 1)
    for period in (MARCH, "from=2030-03-01T03:20:07Z&to=2030-03-06T01:00:01Z", "from=2030-03-06&to=2030-03-19"):
        cost = Decimal(api.operator.read(f"/usage?{period}")["cost"])
        assert sum(Decimal(row["amount"]) for row in table(api.operator, period)) == cost > 0
        assert (
            sum(Decimal(row["amount"]) for row in json.loads(download(api.operator, f"{period}&format=json"))) == cost
        )
        assert sum(Decimal(row["BilledCost"]) for row in table(api.operator, f"{period}&format=focus")) == cost
    assert json.loads(download(api.operator, "from=2020-01-01&to=2020-02-01&format=json")) == []


def test_focus_keeps_its_value_rules(api, cast, march, settings):
    ClosedMonth.objects.create(month="2030-02-01", time_zone="UTC")
    hold(cast.vision, "2030-02-10T00:00:00.25", 0.0001, 3, job=5)
    hold(cast.vision, "2030-03-10", 1 / 3, 1, idle=1, reference="reservation:9", reservation=9)
    post_usage(
        [
            Usage(
                Account(cast.vision.pk, "job:1"), "m", Meter.EGRESS, at("2030-03-02"), at("2030-03-03"), used=Decimal(5)
            )
        ]
    )
    rows = table(api.operator, "month=2030-03&format=focus")
    never_empty = """BilledCost BillingAccountId BillingAccountName BillingCurrency BillingPeriodEnd BillingPeriodStart
        ChargeCategory ChargeDescription ChargePeriodEnd ChargePeriodStart ContractedCost EffectiveCost
        InvoiceIssuerName ListCost ProviderName PublisherName ServiceCategory ServiceName"""
    for row in rows:
        assert all(row[column] for column in never_empty.split())
        assert (row["BillingPeriodStart"], row["BillingPeriodEnd"]) == ("2030-03-01T00:00:00Z", "2030-04-01T00:00:00Z")
        start, end = row["ChargePeriodStart"], row["ChargePeriodEnd"]
        assert start < end
        assert re.fullmatch(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ){2}", start + end)
        assert row["ChargeCategory"] in ("Usage", "Credit", "Adjustment")
        assert row["ChargeClass"] in ("", "Correction")
        assert row["ServiceCategory"] in ("Compute", "Storage", "Networking")
        assert json.loads(row["Tags"])["project"] == row["SubAccountName"]
        if row["ChargeCategory"] == "Usage":
            assert all(row[column] for column in ("PricingUnit", "ConsumedQuantity", "ConsumedUnit", "SkuPriceId"))
            assert (row["ContractedUnitPrice"], row["ContractedCost"]) == (row["ListUnitPrice"], row["ListCost"])
            assert Decimal(row["ListUnitPrice"]) * Decimal(row["PricingQuantity"]) == Decimal(row["ListCost"])
            assert abs(Decimal(row["ListCost"]) - Decimal(row["BilledCost"])) < Decimal("1e-9")

    def found(column, shown):
        return [(row["ResourceId"], row[column]) for row in rows if row[column] == shown]

    assert found("ChargeClass", "Correction") == [("job:5", "Correction")]
    assert found("CapacityReservationStatus", "Unused") == [("reservation:9", "Unused")]
    assert found("ServiceCategory", "Networking") == [("job:1", "Networking")]
    assert found("x_Unpriced", "true") == [("job:4", "true")]
    assert found("x_Simulated", "true") == [("job:3", "true")]
    assert [(row["BilledCost"], row["PricingQuantity"]) for row in rows if row["ChargeCategory"] == "Credit"] == [
        ("-7", "")
    ]


@pytest.mark.parametrize(("currency", "code"), [("eur", "EUR"), ("credits", "XXX")])
def test_focus_has_a_currency_code_whatever_the_pool_counts_in(api, cast, clock, settings, currency, code):
    settings.GPUYARD_CURRENCY = currency
    hold(cast.vision, "2030-01-01", 1)
    assert [row["BillingCurrency"] for row in table(api.owner, "format=focus")] == [code]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " \t=1", "a;=1+1", 'a";"=1', "a\r=1", "＝1"])
def test_no_text_becomes_a_formula_whichever_separator_a_spreadsheet_takes(api, cast, clock, name):
    hold(cast.vision, "2030-01-01", 1, job_name=name)
    for query in ("", "format=focus", "by=job"):
        cells = re.split(r"[,;\t\r\n]", download(api.owner, query))
        assert [cell for cell in cells if cell.strip(' "').startswith(("=", "+", "-", "@", "＝"))] == []
    assert table(api.owner, "")[0]["job_name"].replace("'", "") == name
    assert json.loads(download(api.owner, "format=json"))[0]["job_name"] == name


def test_an_export_stops_when_its_client_leaves():
    pieces, sent = iter([b"piece"] * 1000), []

    def app(environ, start_response):
        start_response("200 OK", [])
        return while_wanted(environ, pieces)

    async def receive():
        while not sent:
            await asyncio.sleep(0)
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "GET", "path": "/download", "query_string": b"", "http_version": "1.1"}
    asyncio.run(serve_unless_stalled(WSGIMiddleware(app), scope | {"headers": []}, receive, send))
    assert len(list(pieces)) > 900
