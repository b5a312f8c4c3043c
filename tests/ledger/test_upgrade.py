"""The ledger of the release before this one had labels for columns, and lines that crossed a month's end."""

import gzip
import subprocess
import sys
from datetime import date
from decimal import Decimal

import psycopg
import pytest

from portal.local.programs import ensure_programs
from tests.support.stack import ROOT, clean_environment

STRETCH_A_LINE = """
ALTER TABLE billing_charge DISABLE TRIGGER append_only;
UPDATE billing_charge SET started_at = '2026-01-31 22:00+01', ended_at = '2026-03-01 01:00+01', units = 2, amount = 10
  WHERE id = (SELECT min(id) FROM billing_charge WHERE meter = 'gpu');
ALTER TABLE billing_charge ENABLE TRIGGER append_only;
"""
SUMS = "SELECT reference, meter, sum(amount), sum({}) FROM billing_charge GROUP BY 1, 2 ORDER BY 1, 2"


def test_earlier_lines_are_described_and_cut_at_month_ends_with_no_total_changed(database_url, tmp_path):
    with psycopg.connect(database_url, autocommit=True) as server:
        server.execute("CREATE DATABASE earlier_ledger")
    url = f"{database_url.rpartition('/')[0]}/earlier_ledger"
    dump = gzip.decompress((ROOT / "tests/releases/1334dfd/database.sql.gz").read_bytes())
    subprocess.run(
        [ensure_programs() / "psql", "--set=ON_ERROR_STOP=1", url], input=dump, check=True, capture_output=True
    )
    env = clean_environment() | {"DATABASE_URL": url, "GPUYARD_DATA_DIR": str(tmp_path), "GPUYARD_SECRET_KEY": "any"}
    env |= {"GPUYARD_TIME_ZONE": "Europe/Berlin", "GPUYARD_CURRENCY": "EUR"}
    with psycopg.connect(url, autocommit=True) as database:
        database.execute(STRETCH_A_LINE)
        before = database.execute(SUMS.format("units * EXTRACT(EPOCH FROM ended_at - started_at)")).fetchall()
        subprocess.run(
            [sys.executable, ROOT / "manage.py", "migrate", "--skip-checks", "billing", "0003"], env=env, check=True
        )

        assert database.execute(SUMS.format("quantity")).fetchall() == before
        cut = "SELECT month, quantity / 3600, amount FROM billing_charge WHERE month < '2026-04-01' ORDER BY month"
        assert database.execute(cut).fetchall() == [
            (date(2026, 1, 1), 4, Decimal("0.0296296296")),
            (date(2026, 2, 1), 1344, Decimal("9.9555555556")),
            (date(2026, 3, 1), 2, Decimal("0.0148148148")),
        ]
        described = (
            "SELECT DISTINCT kind, currency, scenario, '' IN (job_name, queue, node) FROM billing_charge ORDER BY 3"
        )
        assert database.execute(described).fetchall() == [("usage", "EUR", it, False) for it in ("batch", "inference")]
        with pytest.raises(psycopg.IntegrityError):
            database.execute("UPDATE billing_charge SET amount = 0")
