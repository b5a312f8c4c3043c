"""A notebook's working folder as it was left: what was uploaded, and over that what it saved."""

import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO

from scheduler.jobs.models import Job
from scheduler.jobs.uploads import MAX_FILES, MAX_UNPACKED_BYTES


def pack_files(job: Job, *, max_bytes: int = MAX_UNPACKED_BYTES) -> tuple[IO[bytes], int]:
    """A gzipped tar archive, and how many saved files did not fit. Small files come first, as notebooks are small."""
    packed = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it.
    outputs = list(job.outputs.order_by("size", "path"))
    saved = {PurePosixPath(output.path) for output in outputs}
    folders = {folder for path in saved for folder in path.parents}
    files = size = left_out = 0
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive, _uploaded(job) as uploaded:
        for entry in uploaded or ():
            path = PurePosixPath(entry.name)
            replaced = not saved.isdisjoint([path, *path.parents]) or path in folders
            if uploaded and not replaced and not (entry.islnk() and PurePosixPath(entry.linkname) in saved):
                archive.addfile(entry, uploaded.extractfile(entry) if entry.isfile() else None)
                files, size = files + 1, size + entry.size
        for output in outputs:
            if files >= MAX_FILES or size + output.size > max_bytes or PurePosixPath(output.path) in folders:
                left_out += 1
                continue
            entry = tarfile.TarInfo(output.path)
            entry.size, entry.mtime = output.size, int(time.time())
            with output.file.open("rb") as content:
                archive.addfile(entry, content)
            files, size = files + 1, size + output.size
    packed.seek(0)
    return packed, left_out


@contextmanager
def _uploaded(job: Job) -> Iterator[tarfile.TarFile | None]:
    if job.upload is None:
        yield None
        return
    with job.upload.file.open("rb") as file, tarfile.open(fileobj=file, mode="r|gz") as archive:
        yield archive
