"""The database as SQL, through PostgreSQL's own programs."""

import gzip
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

from django.db import connection
from psycopg import pq
from psycopg.conninfo import make_conninfo

from portal.backup.archive import as_file, pieces_of
from portal.backup.errors import BackupError
from portal.local.programs import POSTGRES_MAJOR, ensure_programs

_PREAMBLE_LINES = 30


def dump(snapshot: str) -> Iterator[bytes]:
    """Gzipped. It names no role, so any owner of an empty database can load it."""
    options = ["--no-owner", "--no-privileges", "--no-comments", "--no-tablespaces", "--encoding=UTF8", "--compress=1"]
    options += ["--no-publications", "--no-subscriptions", f"--snapshot={snapshot}"]
    with _running("pg_dump", options, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield from pieces_of(process.stdout)


def load(dumped: Iterator[bytes], *, then: str) -> None:
    """In one transaction with the SQL `then`. Only its last line commits, so an interruption leaves nothing."""
    options = ["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--file=-"]
    with _running("psql", options, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin as feed, gzip.open(as_file(dumped)) as sql:
            feed.write(b"BEGIN;\n")
            # pg_dump 17 sets this whatever it has dumped, and earlier servers do not know it.
            feed.writelines(it for it in islice(sql, _PREAMBLE_LINES) if it != b"SET transaction_timeout = 0;\n")
            shutil.copyfileobj(sql, feed)
            feed.write(f"\n{then}\nCOMMIT;\n".encode())


def first_table() -> str | None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT min(tablename::text) FROM pg_tables WHERE schemaname = ANY(current_schemas(false))")
        name: str | None = cursor.fetchone()[0]
    return name


def find_program(name: str) -> Path:
    """One that is as new as the server: the system's, or else that of `./run`."""
    connection.ensure_connection()
    wanted = connection.connection.info.server_version // 10_000
    if (found := shutil.which(name)) and _major_of(found) >= wanted:
        return Path(found)
    if wanted <= int(POSTGRES_MAJOR):
        return ensure_programs() / name
    raise BackupError(f"The database is PostgreSQL {wanted}. Install a {name} of that version or newer.")


def _major_of(program: str) -> int:
    said = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    return int(found[1]) if (found := re.search(r"\) (\d+)", said)) else 0


@contextmanager
def _running(name: str, options: list[str], **pipes: Any) -> Iterator["subprocess.Popen[bytes]"]:
    keywords = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    given = {key: value for key, value in connection.get_connection_params().items() if key in keywords}
    password = given.pop("password", "")  # Every user of the machine can read a command line.
    given["fallback_application_name"] = "gpuyard backup"
    command = [str(find_program(name)), *options, "--no-password", f"--dbname={make_conninfo(**given)}"]
    env = os.environ | ({"PGPASSWORD": password} if password else {})
    with tempfile.TemporaryFile() as errors, subprocess.Popen(command, env=env, stderr=errors, **pipes) as process:
        try:
            yield process
        except BaseException:
            process.kill()
            raise
        if process.wait():
            raise BackupError(f"{name} failed with status {process.returncode}. {_end_of(errors)}")


def _end_of(errors: IO[bytes]) -> str:
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - 2_000))
    return errors.read().decode(errors="replace").strip()
