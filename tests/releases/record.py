"""`python -m tests.releases.record COMMIT` keeps what that release offers, and what it stores after a little use."""

import gzip
import io
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from portal.local.programs import ensure_programs
from tests.support.stack import ROOT, SMALL_FLEET, Stack

HERE = Path(__file__).parent
ARCHIVE_ONE_LOG = """
from datetime import timedelta
from scheduler.jobs import logs
logs._ARCHIVE_AFTER = timedelta(0)
logs.archive_logs(limit=1)
"""


def upload_a_folder(stack):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        entry = tarfile.TarInfo("notes.txt")
        entry.size = 5
        archive.addfile(entry, io.BytesIO(b"notes"))
    sent = {"data": packed.getvalue(), "headers": {"Content-Type": "application/gzip"}}
    return stack.api("POST", "uploads?project=vision", **sent)["id"]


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
    paths = [f"jobs/{job}{part}" for job in jobs for part in ("", "/events", "/logs", "/outputs")]
    paths += [f"usage?project={project}&from=2020-01-01&to=2100-01-01" for project in ("default", "vision")]
    paths += [f"projects/vision{part}" for part in ("", "/members", "/secrets", "/volumes")]
    return [*paths, "teams", "queues", "quotas", "rates", "templates", "corrections", "audit?project=vision"]


def record(commit, checkout):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", checkout], input=archive, check=True)
    folder = HERE / commit
    folder.mkdir(exist_ok=True)
    surface = subprocess.check_output([sys.executable, HERE / "surface.py"], cwd=checkout)
    (folder / "surface.txt.gz").write_bytes(gzip.compress(surface))

    command, path = [sys.executable, checkout / "manage.py", "up"], f"{checkout}:{checkout}/client"
    with Stack(fleet=SMALL_FLEET, command=command, env={"PYTHONPATH": path}) as stack:
        replies = {path: stack.api("GET", path) for path in use(stack)}
        archive_a_log = [*command[:2], "shell", "--command", ARCHIVE_ONE_LOG]
        subprocess.run(archive_a_log, env=stack.env | {"GPUYARD_DATA_DIR": str(stack.data)}, check=True)
        kept = {"token": stack.token, "key": stack.setting("GPUYARD_ENCRYPTION_KEYS"), "replies": replies}
        text = json.dumps(kept).replace(stack.url, "http://testserver")
        (folder / "replies.json.gz").write_bytes(gzip.compress(text.encode()))
        dump = subprocess.check_output([ensure_programs() / "pg_dump", "--no-owner", stack.setting("DATABASE_URL")])
        dump = re.sub(re.escape(bytes(stack.data)), b"/data", dump)
        (folder / "database.sql.gz").write_bytes(gzip.compress(dump))
        with tarfile.open(folder / "files.tar.gz", "w:gz") as files:
            files.add(stack.data / "files", "files")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        record(sys.argv[1], Path(made))
