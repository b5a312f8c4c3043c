"""Hardware and rate lists, as spreadsheets save them."""

from datetime import date
from decimal import Decimal

import pytest

from billing.models import Hardware, Rate
from portal.imports.hardware import COLUMNS
from portal.imports.sheet import MAX_BYTES, read_sheet
from projects.errors import Refusal
from tests.support.fleet import ONE_ITEM

HEADER = "name,purchase_price,purchased_on,life_months\n"
ITEM = {"name": "Büro 1", "purchase_price": Decimal("250000.5"), "purchased_on": date(2026, 1, 31), "life_months": 48}


def send(api, kind, text, query=""):
    return api.operator.post(f"/{kind}/import?{query}", text.encode(), content_type="text/csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + "Büro 1,250000.50,2026-01-31,48", "utf-8"),
        (HEADER + 'Büro 1,"$250,000.50",1/31/26,4 years\r\n,,,\r\n', "utf-8-sig"),
        ("Anlagen 2026;;;\n\nName;Price;Purchase date;Useful life (years)\nBüro 1;250.000,50;31.01.2026;4,0", "cp1252"),
        ("sep=;\nName;Purchase price (USD);Date;Life\nBüro 1;250 000,50 USD;31/01/2026;48", "utf-8"),
        ("purchasedOn\tNAME\tpurchasePrice\tlifeMonths\rJan 31, 2026\tBüro 1\t250'000.50\t48", "utf-16"),
        (HEADER + "Büro 1,2.500005E+05,46053,48.00", "utf-8"),
        (HEADER + "Büro 1,250000.50000000003,31-Jan-26,48", "utf-8"),
        (HEADER + "Büro 1,250000.5,2026/1/31 12:00:00 AM,48", "utf-8"),
    ],
)
def test_ordinary_variations_read_alike(text, encoding):
    sheet = read_sheet(text.encode(encoding), COLUMNS, {})
    assert (list(sheet.rows.values()), sheet.errors, sheet.questions) == ([ITEM], [], {})


@pytest.mark.parametrize(
    ("row", "column", "question", "answers"),
    [
        ("a;1.234;2026-01-31;48", "purchase_price", "decimal_mark", {"point": Decimal("1.234"), "comma": 1234}),
        ("a;1,234;2026-01-31;48", "purchase_price", "decimal_mark", {"point": 1234, "comma": Decimal("1.234")}),
        ("a;1;01/02/2026;48", "purchased_on", "date_order", {"dmy": date(2026, 2, 1), "mdy": date(2026, 1, 2)}),
        ("a;1;2026-01-31;5", "life_months", "life_unit", {"months": 5, "years": 60}),
    ],
)
def test_a_value_with_two_meanings_is_asked_about(row, column, question, answers):
    data = f"name;price;date;life\n{row}".encode()
    sheet = read_sheet(data, COLUMNS, {})
    assert (list(sheet.questions), list(sheet.questions[question].options)) == ([question], list(answers))
    assert sheet.whole_rows() == []
    assert {answer: read_sheet(data, COLUMNS, {question: answer}).rows[2][column] for answer in answers} == answers


@pytest.mark.parametrize("text", ["#DIV/0!", "TBD"])
def test_letters_in_place_of_a_price_are_not_taken_for_a_currency(text):
    sheet = read_sheet(f"{HEADER}a,{text},2026-01-31,48".encode(), COLUMNS, {})
    assert sheet.errors == [(2, f"purchase_price: '{text}' is not a number.")]


def test_other_rows_settle_a_value_unless_they_disagree():
    text = "name;price;date;life\na;1.234;01/02/2026;48\nb;7,50;25/02/2026;48\n"
    first = read_sheet(text.encode(), COLUMNS, {}).rows[2]
    assert (first["purchase_price"], first["purchased_on"]) == (1234, date(2026, 2, 1))
    assert read_sheet(text.replace("7,50", "7.50").encode(), COLUMNS, {}).rows[2]["purchase_price"] == Decimal("1.234")
    assert list(read_sheet(f"{text}c;7.50;02/25/2026;48".encode(), COLUMNS, {}).questions) == [
        "decimal_mark",
        "date_order",
    ]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "has no header"),
        (HEADER.encode(), "no rows"),
        (b"name,prize,purchased_on,life_months\na,1,2026-01-01,1", "lacks purchase_price"),
        (b"PK\x03\x04", "workbook"),
        (b"x" * (MAX_BYTES + 1), "512 KiB"),
        (ONE_ITEM + b"a,1,2026-01-01,1\n" * 2000, "2,000 rows"),
        (HEADER.encode() + b"a,1,5,2026-01-01,48", "has 5 values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_list_is_refused_with_the_cause(data, cause):
    with pytest.raises(Refusal, match=cause):
        read_sheet(data, COLUMNS, {})


def test_hardware_is_previewed_and_then_applied_whole_or_not_at_all(api):
    good = "name,price,date,life months,host power (kW),colour\na,100,01/02/2026,48,1.5,red\n"
    asked = send(api, "hardware", good).json()
    assert (asked["code"], asked["questions"][0]["options"]) == (
        "ambiguous",
        {"dmy": "1 February 2026", "mdy": "2 January 2026"},
    )
    preview = send(api, "hardware", good, "date_order=dmy&preview=true").json()
    assert (preview["applied"], preview["rows"][0]["change"], preview["ignored_columns"]) == (False, "new", ["colour"])
    bad = "b,-5,2026-01-01,48\nc,€5,2026-01-01,48\nd,5,2026-02-30,48\na,5,2026-01-01,48\n,5,2026-01-01,1.5\n"
    errors = send(api, "hardware", good + bad, "date_order=dmy").json()["errors"]
    causes = [
        "greater than or equal to 0",
        "is in €",
        "not a date",
        "on line 2 too",
        "not a whole number",
        "name is empty",
    ]
    assert [cause in error["message"] for cause, error in zip(causes, errors, strict=True)] == [True] * 6
    assert not Hardware.objects.exists()

    assert send(api, "hardware", good, "date_order=dmy").json()["applied"]
    again = send(api, "hardware", HEADER + "a,100,2026-02-01,48\n").json()
    changed = send(api, "hardware", HEADER + "a,120,2026-02-01,48\n").json()
    assert (again["rows"][0]["change"], changed["rows"][0]["change"]) == ("same", "changed")
    assert list(Hardware.objects.values_list("name", "purchase_price", "host_watts")) == [("a", 120, 1500)]


def test_rates_are_applied_whole_or_not_at_all_and_only_once(clock, api):
    clock.advance(7200)
    good = "Meter;Model;Preemptible;Price;Valid from\n"
    good += "GPU;H100;yes;1,25;01.01.2030\n;A100;;1,75;1 March 2030\nCPU;;;0,02;\n"
    before = Rate.objects.count()
    bad = "gpu;T4;;-1;\ngpu;a100;;2;2030-03-01\ngpu;L4;;2;2029-01-01\ndisk;;;1;\n"
    errors = send(api, "rates", good + bad).json()["errors"]
    causes = ["cannot be negative", "overlaps", "cannot change the past", "not a meter"]
    assert [cause in error["message"] for cause, error in zip(causes, errors, strict=True)] == [True] * 4
    assert Rate.objects.count() == before
    for changes in (["new", "changed", "same"], ["same"] * 3):
        assert [row["change"] for row in send(api, "rates", good).json()["rows"]] == changes
    added = Rate.objects.order_by("id").values_list("gpu_model", "preemptible", "per_hour", "effective_from__month")
    assert list(added[before:]) == [("H100", True, Decimal("1.25"), 1), ("A100", None, Decimal("1.75"), 3)]


def test_two_prices_from_one_moment_are_refused_though_one_is_the_present_rate(clock, api):
    clock.advance(7200)
    (error,) = send(api, "rates", "model,price,from\nH100,2.50,\nh100,3,2030-01-01\n").json()["errors"]
    assert (error["field"], "overlaps line 2" in error["message"]) == ("line 3", True)
