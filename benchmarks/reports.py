"""Times reports and exports over a year of usage, through the API and the pages of a real stack.

    .venv/bin/python benchmarks/reports.py [--jobs 1000000] [--days 365] [--export-all]

The exit status is 1 if a total is wrong, a report takes over a second, or an export's memory grows with its size.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import psutil
import psycopg
import requests

from tests.support.stack import Stack

_OWNERS = """
INSERT INTO projects_team (slug, name) SELECT 'team-' || n, '' FROM generate_series(0, 19) n;
INSERT INTO projects_project (slug, name, default_image, created_at, team_id)
  SELECT 'project-' || n, '', '', now(), (SELECT id FROM projects_team WHERE slug = 'team-' || n % 20)
  FROM generate_series(0, 99) n;
INSERT INTO projects_user
  (username, password, first_name, last_name, email, is_superuser, is_staff, is_active, date_joined)
  SELECT 'user-' || n, '!', '', '', '', false, false, true, now() FROM generate_series(0, 499) n;
"""
# Jobs arrive evenly. Most are short, a few run for two days, and some users run far more than others.
_LINES = """
WITH drawn AS (
  SELECT n, %(start)s + n * %(gap)s AS started_at, interval '1 min' * exp(8 * random()) AS length,
    'user-' || floor(500 * random() ^ 2) AS username, 2 ^ floor(4 * random() ^ 2) AS gpus, random() ^ 3 AS idle,
    (ARRAY['NVIDIA H100', 'NVIDIA A100', 'NVIDIA L40S', 'Tesla T4'])[1 + floor(4 * random() ^ 2)] AS model,
    (ARRAY['batch', 'training', 'notebook', 'render'])[1 + floor(4 * random() ^ 2)] AS scenario
  FROM generate_series(0, %(jobs)s - 1) n
), jobs AS (
  SELECT drawn.*, u.id AS user_id, p.id AS project_id, p.team_id, LEAST(
    started_at + length, date_trunc('month', started_at) + interval '1 month', now()) AS ended_at
  FROM drawn JOIN projects_user u USING (username)
  JOIN projects_project p ON p.slug = 'project-' || substring(username, 6)::int %% 100
), lines AS (
  SELECT jobs.*, meter, (gpus * each)::numeric AS units, r.id AS rate_id, r.per_hour,
    (gpus * each)::numeric * EXTRACT(EPOCH FROM ended_at - started_at) AS quantity
  FROM jobs CROSS JOIN (VALUES ('gpu', 1), ('cpu', 8), ('ram', 64)) held(meter, each)
  JOIN (SELECT id, meter AS priced, gpu_model, per_hour FROM billing_rate) r
    ON priced = meter AND r.gpu_model = CASE meter WHEN 'gpu' THEN split_part(model, ' ', 2) ELSE '' END
)
INSERT INTO billing_charge (
  kind, project_id, team_id, user_id, reference, source, job_name, scenario, queue, preemptible,
  simulated, node, gpu_model, meter, sku, units, quantity, busy, idle, started_at, ended_at, rate_id, per_hour, amount,
  currency, reason, month, late, posted_at)
SELECT 'usage', project_id, team_id, user_id, 'job:' || n, 'member:' || n, scenario || '-' || n, scenario, 'normal',
  false, false, 'node-' || n %% 500, model, meter, CASE meter WHEN 'gpu' THEN model ELSE '' END, units, quantity,
  (meter = 'gpu')::int * floor(quantity * (1 - idle)), (meter = 'gpu')::int * floor(quantity * idle), started_at,
  ended_at, rate_id, per_hour, quantity * per_hour / 3600, 'USD', '',
  date_trunc('month', started_at), false, ended_at
FROM lines ORDER BY n
"""
_CLOSED_MONTHS = """
INSERT INTO billing_closedmonth (month, time_zone, closed_at)
SELECT month, 'UTC', now() FROM generate_series(date_trunc('month', %s), now() - interval '1 month', '1 month') month
ON CONFLICT DO NOTHING
"""
_INDEXES = """
SELECT indexname, indexdef FROM pg_indexes
WHERE tablename = 'billing_charge' AND indexname NOT IN (SELECT conname FROM pg_constraint)
"""
_SUM_ALL = "from billing.reports.summing import sum_new_charges\nwhile sum_new_charges(): pass"
_REPEATS = 5
_MOST_GROWTH_MB = 30


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--export-all", action="store_true", help="Also export every line, which takes minutes.")
    given = parser.parse_args()
    with Stack() as stack:
        fill(stack, given.jobs, given.days)
        return 0 if all([time_reports(stack), measure_exports(stack, given.days if given.export_all else 0)]) else 1


def load_lines(database: psycopg.Connection, jobs: int, days: int) -> None:
    """For the owners that `_OWNERS` names. The connection is left skipping triggers."""
    start, began = datetime.now(UTC) - timedelta(days=days, minutes=1), time.monotonic()
    database.execute("SET work_mem = '256MB'; SET maintenance_work_mem = '512MB'; SELECT setseed(0.5)")
    database.execute("ANALYZE")
    database.execute(_CLOSED_MONTHS, [start])
    # Loading skips the checks of foreign keys, and with them the trigger that notes new lines.
    database.execute("SET session_replication_role = replica")
    with database.transaction():
        indexes = dict(database.execute(_INDEXES).fetchall())  # They are built faster afterwards.
        database.execute(f"DROP INDEX {', '.join(indexes)}")
        sizes = {"start": start, "gap": timedelta(days=days) / jobs, "jobs": jobs}
        lines = database.execute(_LINES, sizes).rowcount
        database.execute("; ".join(indexes.values()))
        database.execute("INSERT INTO billing_unsummedcharge SELECT id FROM billing_charge")
        database.execute("ANALYZE billing_charge, billing_unsummedcharge")
    print(f"Loaded {lines:,} lines of {jobs:,} jobs in {time.monotonic() - began:.0f} s.", flush=True)


def fill(stack: Stack, jobs: int, days: int) -> None:
    with _connect(stack) as database:
        database.execute(_OWNERS)
        load_lines(database, jobs, days)
        began = time.monotonic()
        stack.manage("shell", "--no-imports", "-c", _SUM_ALL, timeout=None).check_returncode()
        print(f"Summed them in {time.monotonic() - began:.0f} s.", flush=True)
        database.execute("VACUUM ANALYZE")


def time_reports(stack: Stack) -> bool:
    first, end = _last_month()
    month, days = f"from={first}&to={end}", f"first={first}&last={end - timedelta(days=1)}"
    with _connect(stack) as database:
        (expected,) = database.execute("SELECT sum(amount) FROM billing_charge WHERE month = %s", [first]).fetchone()
    reported = Decimal(stack.api("GET", f"usage/report?{month}")["total"]["cost"])
    print(f"{first:%B %Y} cost {expected} by its lines, and {reported} by the report.")
    paths = [
        f"/api/v1/usage/report?{month}&by={by}" for by in ("team", "project", "user", "gpu_model", "scenario", "job")
    ]
    paths += [
        f"/api/v1/usage/report?{month}&project=project-0&by=job",
        f"/api/v1/usage?{month}",
        f"/api/v1/fleet?{month}",
    ]
    paths += [f"/costs/?{days}", "/costs/", "/costs/lines/?reference=job:1", "/"]
    browser, slowest = _signed_in(stack), 0.0
    print(f"Median of {_REPEATS}: seconds waited, and seconds of CPU in the web process and the database.")
    for path in paths:
        runs = [
            _timed(stack, lambda path=path: browser.get(stack.url + path).raise_for_status()) for _ in range(_REPEATS)
        ]
        waited, worked = map(statistics.median, zip(*runs, strict=True))
        slowest = max(slowest, waited)
        print(f"{waited:6.2f} {worked:6.2f}  {path}  (load {os.getloadavg()[0]:.1f})", flush=True)
    return reported == expected and slowest <= 1


def measure_exports(stack: Stack, all_days: int) -> bool:
    first, end = _last_month()
    exports = [(form, first, first + timedelta(days)) for form, days in (("csv", 1), ("json", 7), ("focus", 14))]
    if all_days:
        exports.append(("csv", end - timedelta(days=all_days + 31), end + timedelta(days=31)))
    print("Exports with `gpuyard usage`: size, seconds, and peak resident MB of the web process and of the client.")
    peaks = []
    for form, start, stop in exports:
        command = [sys.executable, "-m", "gpuyard", "usage", "--format", form, "--from", str(start), "--to", str(stop)]
        began, size, rows, peak = time.monotonic(), 0, 0, [0, 0]
        with psutil.Popen(command, env=stack.client_env, stdout=subprocess.PIPE) as client:
            watched = stack.children()["web"], client
            while piece := client.stdout.read1(2**16):
                size, rows = size + len(piece), rows + piece.count(b"\n")
                peak = [max(most, it.memory_info().rss / 1e6) for most, it in zip(peak, watched, strict=True)]
        if client.returncode:
            return False
        peaks += [peak] * all(peak)  # A client with very little to write has ended before it is looked at.
        took = time.monotonic() - began
        print(f"{form:5} {rows:9,} rows {size / 1e6:5.0f} MB {took:4.0f} s {peak[0]:4.0f} {peak[1]:4.0f}", flush=True)
    return len(peaks) > 1 and all(max(process) - min(process) < _MOST_GROWTH_MB for process in zip(*peaks, strict=True))


def _last_month() -> tuple[date, date]:
    end = datetime.now(UTC).date().replace(day=1)
    return (end - timedelta(days=1)).replace(day=1), end


def _timed(stack: Stack, ask: Callable[[], object]) -> tuple[float, float]:
    def cpu_s() -> float:
        return sum(sum(process.cpu_times()[:4]) for process in watched if process.is_running())

    children = stack.children()
    watched = [children["web"], children["postgres"], *children["postgres"].children()]
    before, began = cpu_s(), time.monotonic()
    ask()
    return time.monotonic() - began, cpu_s() - before


def _signed_in(stack: Stack) -> requests.Session:
    browser = requests.Session()
    browser.trust_env = False
    token = browser.get(f"{stack.url}/sign-in/").cookies["csrftoken"]
    login = {"username": "admin", "password": stack.password, "csrfmiddlewaretoken": token}
    assert browser.post(f"{stack.url}/sign-in/", login, allow_redirects=False).status_code == 302
    return browser


def _connect(stack: Stack) -> psycopg.Connection:
    return psycopg.connect(stack.setting("DATABASE_URL"), autocommit=True, options="-c TimeZone=UTC")


if __name__ == "__main__":
    sys.exit(main())
