"""`python -m tests.releases.record COMMIT` keeps what that release offers, and what it stores after a little use.

For a release that is here already, it renews only the first, as is needed when `surface.py` has learnt more.
"""

import gzip
import io
import json
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

from portal.local.programs import ensure_programs
from tests.support.stack import ROOT, SMALL_FLEET, Stack, wait_until

HERE = Path(__file__).parent
ARCHIVE_SOME_LOGS = """
from datetime import timedelta
from unittest.mock import patch
from django.utils import timezone
from projects.trail.chain import link_new_records
from scheduler.jobs import logs
with patch("django.utils.timezone.now", return_value=timezone.now() + timedelta(hours=1)):
    logs.archive_logs(limit=6)
assert logs.LogChunk.objects.exclude(file="").exists()
link_new_records()
"""


def upload_a_folder(stack):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        entry = tarfile.TarInfo("notes.txt")
        entry.size = 5
        archive.addfile(entry, io.BytesIO(b"notes"))
    sent = {"data": packed.getvalue(), "headers": {"Content-Type": "application/gzip"}}
    return stack.api("POST", "uploads?project=vision", **sent)["id"]


def govern(stack):
    """Sets the pool's rules, and gives the paths that show them."""
    stack.api("PUT", "teams/research/members/admin", {"role": "manager"})
    stack.api("PUT", "projects/vision/egress", {"mode": "allow-list", "allow": ["pypi.org:443", "10.2.0.0/16"]})
    stack.api("PATCH", "isolation", {"closed": ["10.9.0.0/16"], "registries": ["registry.example.com/research"]})
    stack.api("POST", "datasets", {"name": "pictures", "description": "Naïve ones", "teams": ["research"]})
    stack.api("PUT", "queues/urgent/idle-policy", {"action": "warn", "flag_after_s": 900, "warn_after_s": 1800})
    stack.api("POST", "clusters", {"name": "annex", "description": "The second room", "overflow": True})
    stack.api("POST", "rates", {"meter": "gpu", "gpu_model": "H100", "cluster": "annex", "per_hour": "1.25"})
    pool = {"name": "spare", "cluster": "annex", "mode": "off", "simulated": True, "max_nodes": 2, "hourly_cost": "9"}
    stack.api("POST", "node-pools", pool | {"gpus": 8, "gpu_model": "H100", "cpus": 96, "memory_gib": 1024})
    stack.api("POST", "sign-on/rules", {"group": "ml", "team": "research", "role": "member"})
    stack.api("POST", "access/reviews", {"project": "vision", "note": "All is well"})
    paths = ["teams/research/members", "projects/vision/egress", "datasets", "idle/policies", "clusters/annex"]
    return [*paths, "node-pools/spare", "sign-on/rules", "access/reviews", "alert-rules", "alerts"]


def raise_an_alert(stack):
    stack.api("PATCH", "alert-rules/queue_overflow", {"threshold": 1, "for_s": 0, "clear_s": 3600})
    waiting = [stack.submit(simulate="1h", resources={"gpus": 8, "nodes": 2}) for _ in range(3)]
    alert = wait_until(lambda: stack.all("alerts"), "an alert")[0]["id"]
    stack.api("POST", f"alerts/{alert}/acknowledge")
    for job in reversed(waiting):
        stack.api("POST", f"jobs/{job}/cancel")
        stack.wait_for_job(job)
    stack.api("PATCH", "alert-rules/queue_overflow", {"threshold": 400})


def use(stack):
    """Gives the paths whose replies must stay as they are."""
    stack.api("POST", "teams", {"slug": "research"})
    stack.api("POST", "projects", {"slug": "vision", "team": "research"})
    stack.api("PUT", "projects/vision/secrets/KEY", {"value": "a secret"})
    stack.api("POST", "projects/vision/service-accounts", {"name": "ci", "role": "member"})
    stack.api("POST", "queues", {"name": "urgent", "priority": 5})
    stack.api("POST", "quotas", {"project": "vision", "guarantee": 4, "ceiling": 16})
    stack.api("PUT", "projects/vision/budget", {"amount": "5000", "period": "month", "hard": True})
    stack.api("POST", "projects/vision/volumes", {"name": "data"})
    upload = upload_a_folder(stack)
    template = {"name": "nightly", "job": {"command": "cat notes.txt"}, "project": "vision", "upload": upload}
    stack.api("POST", "templates", template)
    later = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    stack.api("POST", "maintenance", {"nodes": ["sim-3"], "starts_at": later, "duration": "1h"})
    jobs = [
        stack.submit(project="vision", command="echo naïve $KEY; echo weights > model.pt", secrets=["KEY"]),
        stack.submit(command="echo broken >&2; exit 3", retries=1),
        stack.submit(command="echo $GPUYARD_ARRAY_INDEX", array="1-3%1"),
        stack.submit(project="vision", simulate="8s", scenario="inference", resources={"gpus": 8, "nodes": 2}),
    ]
    jobs.append(stack.submit(command="true", after=[jobs[3]], max_cost=5, queue="urgent"))
    jobs.append(stack.api("POST", f"jobs?project=vision&upload={upload}", {"command": "cat notes.txt"})["id"])
    for job in jobs:
        stack.wait_for_job(job)
    stack.api("POST", "corrections", {"project": "vision", "amount": "1.50", "reason": "A late invoice"})
    raise_an_alert(stack)
    paths = govern(stack)
    paths += [f"jobs/{job}{part}" for job in jobs for part in ("", "/events", "/logs", "/outputs")]
    paths += [f"usage?project={project}&from=2020-01-01&to=2100-01-01" for project in ("default", "vision")]
    paths += [f"projects/vision{part}" for part in ("", "/members", "/secrets", "/volumes")]
    return [*paths, "teams", "queues", "quotas", "rates", "templates", "corrections", "audit?project=vision"]


def check_out(commit, checkout):
    """Gives the environment in which that code runs as if it were installed."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", checkout], input=archive, check=True)
    version = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["version"]
    (installed := checkout / f"gpuyard-{version}.dist-info").mkdir()
    (installed / "METADATA").write_text(f"Metadata-Version: 2.1\nName: gpuyard\nVersion: {version}\n")
    return {"PYTHONPATH": f"{checkout}:{checkout}/client"}


def record_surface(folder, checkout):
    surface = subprocess.check_output([sys.executable, HERE / "surface.py"], cwd=checkout)
    (folder / "surface.txt.gz").write_bytes(gzip.compress(surface))


def record_data(folder, checkout, env):
    command = [sys.executable, checkout / "manage.py", "up"]
    with Stack(fleet=SMALL_FLEET, command=command, env=env) as stack:
        paths = use(stack)
        reader = stack.api("POST", "tokens", {"name": "reader", "scopes": ["read"]})["token"]
        rules = {key: stack.api("GET", "isolation")[key] for key in ("floor_mode", "closed", "registries")}
        stack.children()["beat"].suspend()  # So that no chore changes what has been read before it is dumped.
        replies = {path: stack.api("GET", path) for path in paths} | {"isolation": rules}
        archive_logs = [*command[:2], "shell", "--command", ARCHIVE_SOME_LOGS]
        subprocess.run(archive_logs, env=stack.env | {"GPUYARD_DATA_DIR": str(stack.data)}, check=True)
        kept = {"token": stack.token, "key": stack.setting("GPUYARD_ENCRYPTION_KEYS"), "replies": replies}
        kept |= {"secret_key": stack.setting("GPUYARD_SECRET_KEY"), "reader": reader}
        text = json.dumps(kept).replace(stack.url, "http://testserver")
        (folder / "replies.json.gz").write_bytes(gzip.compress(text.encode()))
        dump = subprocess.check_output([ensure_programs() / "pg_dump", "--no-owner", stack.setting("DATABASE_URL")])
        (folder / "database.sql.gz").write_bytes(gzip.compress(dump))
        with tarfile.open(folder / "files.tar.gz", "w:gz") as files:
            files.add(stack.data / "files", "files")
        stack.children()["beat"].resume()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        (kept := HERE / sys.argv[1]).mkdir(exist_ok=True)
        installed = check_out(sys.argv[1], Path(made))
        record_surface(kept, Path(made))
        if not (kept / "database.sql.gz").exists():
            record_data(kept, Path(made), installed)
