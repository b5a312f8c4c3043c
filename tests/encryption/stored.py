"""One of everything that is encrypted, made as users make it."""

import gzip
import zlib

from django.apps import apps
from django.db import connection

from projects.models import Project
from projects.queries import secret_values
from scheduler.jobs.logs import archive_logs
from tests.server.test_files import archive, upload

MARK = "mark-7f3a"
FOLDER = archive(("train.py", f"print('{MARK}')".encode()))


def store_everything(api, host, clock):
    """Gives the ids of a failed job whose log is archived, and of a running one."""
    assert api.operator.put("/projects/vision/secrets/KEY", {"value": f"{MARK} secret"}).status_code < 300
    folder = upload(api.owner, FOLDER).json()["id"]

    def run(text):
        job = api.owner.post(f"/jobs?upload={folder}", {"command": "x"}, headers={"Idempotency-Key": text}).json()["id"]
        host.start(job)
        host.print(job, f"{MARK} {text}", unfinished=[f"{MARK} so far"])
        return job

    ended = run("archived")
    host.put_output(ended, "model.pt", f"{MARK} weights".encode())
    host.finish(ended, exit_code=1)
    clock.advance(3600)
    archive_logs()
    host.sync()
    return ended, run("live")


def assert_everything_opens(api, host, ended, running):

    def texts(job, part):
        return [line["text"] for line in api.owner.read(f"/jobs/{job}/logs")[part]]

    assert texts(ended, "results") + texts(running, "results") == [f"{MARK} archived", f"{MARK} live"]
    assert texts(running, "unfinished") == [f"{MARK} so far"]
    assert api.owner.job(ended)["attempts"][0]["failure"]["last_lines"] == [f"{MARK} archived"]
    assert api.owner.get(f"/jobs/{ended}/outputs/model.pt").getvalue() == f"{MARK} weights".encode()
    assert host.http.get(f"/members/{host.member_of(running)}/upload").getvalue() == FOLDER
    assert secret_values(Project.objects.get(slug="vision"), ["KEY"]) == {"KEY": f"{MARK} secret"}


def raw_cells():
    """Each value in the database, as a thief of a dump has it: `(table, column, bytes)`."""
    with connection.cursor() as cursor:
        for model in apps.get_models():
            if model._meta.managed and not model._meta.proxy:
                cursor.execute(f'SELECT * FROM "{model._meta.db_table}"')
                for row in cursor.fetchall():
                    for column, value in zip(cursor.description, row, strict=True):
                        raw = bytes(value) if isinstance(value, bytes | memoryview) else str(value).encode()
                        yield model._meta.db_table, column.name, raw


def places_in_plain(folder):
    """Where the mark can be read without a key, unpacking included."""

    def shows(content):
        for unpack in (bytes, gzip.decompress, zlib.decompress):
            try:
                if MARK.encode() in unpack(content):
                    return True
            except (OSError, zlib.error, EOFError):
                continue
        return False

    in_files = {
        path.relative_to(folder).parts[0] for path in folder.rglob("*") if path.is_file() and shows(path.read_bytes())
    }
    return in_files | {f"{table}.{column}" for table, column, raw in raw_cells() if shows(raw)}
