"""Each folder here is a release, as `record.py` kept it."""

import gzip
import json
import subprocess
import tarfile
import tomllib
from pathlib import Path

import pytest

from agents.protocol import RELEASE
from portal.local.programs import ensure_programs
from tests.releases.breaks import breaks
from tests.releases.surface import api_facts, facts, openapi
from tests.support.install import Install
from tests.support.stack import ROOT

each_release = pytest.mark.parametrize(
    "release", sorted(it.parent for it in Path(__file__).parent.glob("*/surface.txt.gz")), ids=lambda it: it.name
)
THROUGH_A_BACKUP = "eb2e6a6"  # This code backs up its data as they are, and migrates them as it restores them.
READ_EVERYTHING = """
import json, sys
from django.test import Client
from projects.queries import secret_values
kept = json.load(sys.stdin)
get = Client(headers={"Authorization": "Bearer " + kept["token"]}).get
reader = Client(headers={"Authorization": "Bearer " + kept.get("reader", "")})
print(json.dumps({
    "replies": {path: get("/api/v1/" + path).json() for path in kept["replies"]},
    "output": b"".join(get("/api/v1/jobs/1/outputs/model.pt").streaming_content).decode(),
    "secrets": secret_values(Project.objects.get(slug="vision"), ["KEY"]),
    "audit": get("/api/v1/audit/verify").json(),
    "reader": kept.get("reader") and [ask("/api/v1/teams").status_code for ask in (reader.get, reader.post)],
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


@pytest.fixture(scope="module")
def document():
    return openapi()


@each_release
def test_all_that_it_offered_is_still_offered_and_nothing_more_is_demanded(release, document):
    found = breaks(unpacked(release / "surface.txt.gz").splitlines(), facts(document))
    # The release after the first brought services, and they have no time limit.
    assert [it for it in found if not (release.name == "1334dfd" and it.endswith(".time_limit_s is null"))] == []


JOB, TEAM = "components schemas Job properties", "components schemas TeamRequest"
GET_JOBS = "paths /api/v1/jobs get"


@pytest.mark.parametrize(
    ("place", "value", "told"),
    [
        ("paths /api/v1/queues", None, "lost: api GET /api/v1/queues"),
        ("paths /api/v1/jobs post", None, "lost: api POST /api/v1/jobs"),
        (f"{GET_JOBS} parameters", [], "lost: api GET /api/v1/jobs takes ?state"),
        (f"{GET_JOBS} operationId", "other", "lost: api GET /api/v1/jobs has id"),
        ("paths /api/v1/tokens/{id} delete responses 204", None, "lost: api DELETE /api/v1/tokens/{id} gives 204"),
        (f"{JOB} cost", None, "lost: api GET /api/v1/jobs/{id} gives 200.cost"),
        (f"{JOB} id type", "string", "lost: api GET /api/v1/jobs/{id} gives 200.id is integer"),
        (f"{JOB} id type", ["integer", "null"], "new: api GET /api/v1/jobs/{id} gives 200.id is null"),
        (f"{JOB} submitted_at format", "date", "gives 200.submitted_at has format date-time"),
        ("components schemas Job required", [], "lost: api GET /api/v1/jobs/{id} gives 200.id is required"),
        ("components schemas JobState enum", ["queued"], "lost: api GET /api/v1/jobs/{id} gives 200.state = running"),
        (f"{TEAM} required", ["slug", "name"], "new: api POST /api/v1/teams takes body.name is required"),
        (f"{TEAM} properties slug maxLength", 3, "new: api POST /api/v1/teams takes body.slug has maxLength 3"),
        (f"{TEAM} properties slug enum", ["a"], "new: api POST /api/v1/teams takes body.slug = a"),
        (f"{TEAM} properties slug minLength", 0, None),
        (f"{TEAM} properties motto", {"type": "string", "maxLength": 3}, None),
        (f"{JOB} colour", {"type": ["string", "null"]}, None),
    ],
)
def test_a_schema_that_loses_or_changes_something_is_noticed_and_one_that_grows_is_not(document, place, value, told):
    *parents, key = place.split()
    part = changed = json.loads(json.dumps(document))
    for parent in parents:
        part = part[parent]
    part.pop(key) if value is None else part.update({key: value})
    found = breaks(api_facts(document), api_facts(changed))
    assert any(told in each for each in found) if told else found == []


def test_the_release_has_one_number():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] == RELEASE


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


def test_a_reply_that_has_lost_or_changed_something_is_noticed():
    then = {"cost": "1.5", "lines": ["a", "b"], "watts": None}
    assert list(differences(then, then | {"watts": 3, "new": 1})) == []
    for now in (then | {"cost": "1.6"}, then | {"lines": ["a"]}, then | {"lines": ["b", "a"]}, {"cost": "1.5"}):
        assert list(differences(then, now))


@each_release
def test_what_it_stored_opens_whole_after_the_migrations(release, database_url, redis_url, tmp_path):
    kept = json.loads(unpacked(release / "replies.json.gz"))
    # A release that kept no secret key signed nothing with it.
    keys = {"secret_key": kept.get("secret_key", "any"), "encryption_keys": kept["key"]}
    install = Install(database_url, tmp_path / "then", **keys)
    load = [ensure_programs() / "psql", "--quiet", "--set=ON_ERROR_STOP=1", install.url]
    subprocess.run(load, input=unpacked(release / "database.sql.gz").encode(), check=True, capture_output=True)
    with tarfile.open(release / "files.tar.gz") as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(install.folder)

    if release.name == THROUGH_A_BACKUP:
        install.manage("backup", tmp_path / "backup")
        install = Install(database_url, tmp_path / "now", **keys)
        assert "Migrating its database" in install.manage("restore", tmp_path / "backup")
    else:
        install.manage("migrate")

    found = json.loads(install.manage("shell", "--command", READ_EVERYTHING, text=json.dumps(kept)))
    if rules := kept["replies"].get("alert-rules"):
        del found["replies"]["alert-rules"]["results"][len(rules["results"]) :]  # Later kinds of alert come last.
    assert list(differences(kept["replies"], found["replies"])) == []
    assert (found["output"], found["secrets"]) == ("weights\n", {"KEY": "a secret"})
    assert found["audit"]["findings"] == []
    assert found["audit"]["checked"] > 20
    assert found["reader"] == ([200, 403] if "reader" in kept else None)
    install.manage("verify_pool", "--patience=0")  # docs/upgrading.md ends with it.
    costs = json.loads(install.manage("shell", "--command", SUM_THE_LEDGER))
    assert float(costs["ledger"]) > 0
    assert costs["sums"] == [costs["ledger"]] * 5
