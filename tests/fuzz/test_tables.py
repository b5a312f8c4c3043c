"""Traces, policies, and the lists that finance imports."""

import io
from datetime import date
from decimal import Decimal

import pytest
from django.utils import timezone
from hypothesis import strategies as st

from portal.imports import hardware, rates, values
from portal.imports.sheet import read_sheet
from portal.local.errors import StackError
from portal.local.fleet import read_fleet
from projects.errors import Refusal
from scheduler.sim.policies import load_rules
from scheduler.sim.traces import TraceError, read_jobs, read_nodes, write_jobs
from tests.fuzz.harness import REFUSED, damaged, fuzz, read

NODES = b"name,gpus,gpu_model,cpus,memory_mib\na,8,A100,64,1024\nb,0,,0.5,2048\n"
JOBS = (
    b"id,submit_s,user,project,nodes,gpus,cpus,memory_mib,gpu_models,limit_s,run_s\n"
    b"1,0,ann,p,2,8,4,1024,A100|T4,3600,60.5\n2,10,bo,p,1,0.5,1,512,,60,1\n"
)
POLICY = b"""teams:
  t: {weight: 2, quotas: [{guarantee: 4, model: A100}]}
projects:
  p: {team: t, weight: 1.5}
"""
RATES = b"Model;Price (USD);From;Spot\nA100;1,25;31.03.2026 09:00;yes\nT4;$0,40;2026-04-01T00:00Z;\n"
HARDWARE = (
    b'name,qty,price,purchased,life,host_watts\na,2,"12,000.50",3/14/2025,4 years,1.5 kW\nb,1,9e3,45000,36m,300\n'
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "file.yaml"

    def save(data):
        path.write_bytes(data)
        return path

    return save


@fuzz(damaged(NODES, NODES.replace(b",", b";"), NODES.decode().encode("utf-16")))
def test_node_list(saved, data):
    if (nodes := read(read_nodes, saved(data), refusal=TraceError)) is not REFUSED:
        assert all(node.name and node.cpu_milli > 0 and node.memory_mib > 0 for node in nodes)
        fleet = read(read_fleet, saved(data), refusal=StackError)
        assert fleet is REFUSED or len(fleet) == len(nodes)


@fuzz(damaged(JOBS, JOBS.replace(b",", b"\t")))
def test_job_list(saved, data):
    if (jobs := read(read_jobs, saved(data), refusal=TraceError)) is not REFUSED:
        assert all(job.run_s >= 0 and job.request.limit_s > 0 and job.request.shape.nodes >= 1 for job in jobs)
        write_jobs(written := io.StringIO(), jobs)
        assert written.getvalue().count("\n") == len(jobs) + 1


@fuzz(damaged(POLICY, longest=10_000))
def test_policy_file(saved, data):
    rules = read(load_rules, str(saved(data)), frozenset({"A100"}), refusal=TraceError)
    assert rules is not REFUSED or data != POLICY


@fuzz(st.tuples(damaged(RATES), st.just(rates.COLUMNS)) | st.tuples(damaged(HARDWARE), st.just(hardware.COLUMNS)))
def test_sheet(given):
    data, columns = given
    if (sheet := read(read_sheet, data, columns, {}, refusal=Refusal)) is not REFUSED:
        assert all(len(cause) < 500 and "invalid literal" not in cause for _, cause in sheet.errors)
        for _, row in sheet.whole_rows():
            assert all(row[name] is not None for name, column in columns.items() if column.required)
            assert all(isinstance(value, str | int | Decimal | date | None) for value in row.values())


@fuzz(damaged("1,234.50", "1.234,5 €", "(12)", "1 000", "1e-3", longest=1_000), examples=150)
def test_amount(text):
    if (meanings := read(values.amounts, text, "EUR", refusal=ValueError)) is not REFUSED:
        assert meanings
        assert all(number.is_finite() for number in meanings.values())


@fuzz(damaged("2026-03-31T09:00:00+01:00", "3/4/26 1:05 pm", "Tue, 31st March 2026", "45000.5", longest=1_000))
def test_date(text):
    if (meanings := read(values.moments, text, refusal=ValueError)) is not REFUSED:
        assert all(1970 <= moment.year < 2200 for moment in meanings.values())


def test_a_row_of_totals_is_no_rate():
    assert rates._rate({"gpu_model": "T4", "price": Decimal(1)}, [], [], timezone.now()).gpu_model == "T4"
    with pytest.raises(Refusal, match="a sum, and not a rate"):
        rates._rate({"gpu_model": "Total", "price": Decimal(1)}, [], [], timezone.now())
