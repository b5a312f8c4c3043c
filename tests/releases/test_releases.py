"""Each folder here is a release, as `record.py` kept it."""

import gzip
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import psycopg
import pytest

from portal.local.programs import ensure_programs
from tests.releases.surface import facts
from tests.support.stack import ROOT, clean_environment

pytestmark = pytest.mark.parametrize(
    "release", [file.parent for file in Path(__file__).parent.glob("*/surface.txt.gz")], ids=lambda folder: folder.name
)
READ_EVERYTHING = """
import json, sys
from django.test import Client
from projects.queries import secret_values
kept = json.load(sys.stdin)
get = Client(headers={"Authorization": "Bearer " + kept["token"]}).get
print(json.dumps({
    "replies": {path: get("/api/v1/" + path).json() for path in kept["replies"]},
    "output": b"".join(get("/api/v1/jobs/1/outputs/model.pt").streaming_content).decode(),
    "secrets": secret_values(Project.objects.get(slug="vision"), ["KEY"]),
}))
"""
SUM_THE_LEDGER = """
import json
from datetime import timedelta
from django.db.models import Max, Min, Sum
from billing.models import Charge
from billing.reports.models import LEVELS
from billing.reports.summing import sum_new_charges
from billing.reports.sums import spend
ledger = Charge.objects.aggregate(first=Min("started_at"), last=Max("ended_at"), cost=Sum("amount"))
period = Project.objects.all(), ledger["first"] - timedelta(days=2), ledger["last"] + timedelta(days=2)
costs = [spend(*period)]
sum_new_charges()
costs += [spend(*period), *(it.objects.aggregate(all=Sum("cost"))["all"] for it in LEVELS)]
print(json.dumps({"ledger": ledger["cost"], "sums": costs}, default=lambda cost: f"{cost:.10f}"))
"""


def unpacked(file):
    return gzip.decompress(file.read_bytes()).decode()


def test_all_that_it_offered_is_still_offered_and_nothing_more_is_demanded(release):
    then, now = set(unpacked(release / "surface.txt.gz").splitlines()), set(facts())

    def is_demand(fact):
        return " takes " in fact and fact.endswith(" is required")

    assert sorted(fact for fact in then - now if not is_demand(fact)) == []
    # A new demand breaks only those who already used the call or the object that it is a part of.
    used = {fact.rpartition(" is ")[0] for fact in then} | {fact.partition(" takes ")[0] for fact in then} | then
    assert [fact for fact in now - then if is_demand(fact) and whole_of(fact) in used] == []


def whole_of(demand):
    call, _, part = demand.removesuffix(" is required").partition(" takes ")
    return f"{call} takes {part.rpartition('.')[0]}" if "." in part else call


def differences(then, now, place=""):
    """Keys may be added, and null was unknown."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            yield from differences(value, now.get(key, KeyError), f"{place}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{place}[{index}]")
    elif then != now and (then is not None or now is KeyError):
        yield f"{place} was {then!r}, and is {now!r}"


def test_what_it_stored_opens_whole_after_the_migrations(release, database_url, tmp_path):
    name = f"release_{release.name}"
    with psycopg.connect(database_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
    url = f"{database_url.rpartition('/')[0]}/{name}"
    restore = [ensure_programs() / "psql", "--quiet", "--set=ON_ERROR_STOP=1", url]
    subprocess.run(restore, input=unpacked(release / "database.sql.gz").encode(), check=True, capture_output=True)
    with tarfile.open(release / "files.tar.gz") as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(tmp_path)
    kept = json.loads(unpacked(release / "replies.json.gz"))
    env = clean_environment() | {"DATABASE_URL": url, "GPUYARD_DATA_DIR": str(tmp_path), "GPUYARD_TRIAL": "1"}
    env |= {"GPUYARD_ENCRYPTION_KEYS": kept["key"], "GPUYARD_SECRET_KEY": "any", "GPUYARD_ALLOWED_HOSTS": "testserver"}

    def manage(*arguments, text=""):
        command = [sys.executable, ROOT / "manage.py", *arguments, "--verbosity=0"]
        done = subprocess.run(command, env=env, input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    manage("migrate")
    found = json.loads(manage("shell", "--command", READ_EVERYTHING, text=json.dumps(kept)))
    assert list(differences(kept["replies"], found["replies"])) == []
    assert (found["output"], found["secrets"]) == ("weights\n", {"KEY": "a secret"})
    costs = json.loads(manage("shell", "--command", SUM_THE_LEDGER))
    assert float(costs["ledger"]) > 0
    assert costs["sums"] == [costs["ledger"]] * 5
