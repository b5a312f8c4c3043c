"""Times `verify_pool` on a long history: one real job with a GPU and a log, copied back through time.

    .venv/bin/python benchmarks/verify_speed.py [--jobs 1000000]

The exit status is 1 if the check finds anything.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import psycopg

from tests.support.stack import Stack
from tests.support.stand_in_gpus import stand_in_gpus

_LINES = 20
_ID_STEP = 100  # more than the rows that one job has in any table
# For each table: the columns that hold ids, those that hold times, and what else differs in a copy.
_COPIES = {
    "scheduler_job": ("id", "submitted_at started_at ended_at", ""),
    "scheduler_task": ("id job_id", "", ""),
    "scheduler_attempt": ("id job_id task_id", "started_at running_at deadline ended_at", ""),
    "scheduler_member": ("id attempt_id", "exited_at metered_until", ""),
    "scheduler_claim": ("id member_id", "claimed_at released_at", ""),
    "scheduler_jobevent": ("id job_id", "at", ""),
    "scheduler_joblog": ("job_id", "", "'archived', true"),
    "scheduler_logchunk": (
        "id job_id",
        "",
        "'sealed', null, 'lines', (SELECT jsonb_agg(jsonb_build_array(0, null, 'stdout', k::text))"
        " FROM generate_series(first_seq, last_seq) k)",
    ),
    "billing_charge": (
        "id",
        "started_at ended_at",
        "'reference', 'job:' || 1 + shift, 'source', 'member:' || 1 + shift",
    ),
    "projects_auditrecord": ("id", "at", "'target', 'job:' || 1 + shift, 'position', -shift"),
}
_ONLY = {"billing_charge": "reference = 'job:1'", "projects_auditrecord": "action = 'job.submitted'"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    jobs, sound = parser.parse_args().jobs, True
    with tempfile.TemporaryDirectory() as folder, Stack(env=stand_in_gpus(Path(folder), 1)) as stack:
        stack.wait_for_job(stack.submit(command=f"seq {_LINES}", resources={"gpus": 1}), "succeeded")
        copy_job(stack.setting("DATABASE_URL"), jobs - 1)
        print(f"{jobs:,} jobs, one every 30 s; {os.cpu_count()} cores, load average {os.getloadavg()[1]:.1f}")
        for options in (["--since=24h"], ["--quick"], []):
            began = time.monotonic()
            done = stack.manage("verify_pool", "--json", *options, timeout=None)
            checked = done.stdout + done.stderr if done.returncode else json.loads(done.stdout)["checked"]
            print(f"{time.monotonic() - began:7.1f} s  {' '.join(['verify_pool', *options]):24}  {checked}", flush=True)
            sound &= done.returncode == 0
    return 0 if sound else 1


def copy_job(database_url: str, copies: int) -> None:
    with psycopg.connect(database_url, autocommit=True) as database:
        database.execute("SET session_replication_role = replica")
        for table, (ids, times, more) in _COPIES.items():
            changes = [f"'{column}', {column} + shift" for column in ids.split()] + [more] * bool(more)
            changes += [f"'{column}', {column} - ({copies} + 1 - n) * interval '30 s'" for column in times.split()]
            database.execute(
                f"INSERT INTO {table} SELECT copy.* FROM {table} original, generate_series(1, {copies}) n,"
                f" LATERAL (SELECT (n + 1000)::bigint * {_ID_STEP}) s (shift),"
                f" jsonb_populate_record(original, jsonb_build_object({', '.join(changes)})) copy"
                f" WHERE {'original.' + _ONLY[table] if table in _ONLY else 'true'}"
            )
            database.execute(f"VACUUM ANALYZE {table}")


if __name__ == "__main__":
    sys.exit(main())
