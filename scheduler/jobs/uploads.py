"""Uploaded working folders."""

import gzip
import posixpath
import tarfile
import uuid
import zlib
from datetime import timedelta
from typing import IO, Any

from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage
from django.db import connection, transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from projects.access import Right, require
from projects.actor import SYSTEM, Actor
from projects.audit import record
from projects.errors import Invalid, TooLarge, quoted
from projects.models import Project
from scheduler.jobs.discarding import discard
from scheduler.jobs.expiry import Expired
from scheduler.jobs.models import Upload
from scheduler.jobs.receiving import Readable, received

MAX_FILES = 50_000
MAX_UNPACKED_BYTES = 2 * 2**30
_MAX_HEADER_BYTES = 64 * 1024
_UNUSED_LASTS = timedelta(days=1)
_FIX = "List large files in .gitignore, and keep data on a volume."


def store_upload(*, actor: Actor, project: Project, stream: Readable, size: int) -> Upload:
    require(actor, Right.SUBMIT, project)
    if size > settings.GPUYARD_MAX_UPLOAD_BYTES:
        limit_mib = settings.GPUYARD_MAX_UPLOAD_BYTES / 2**20
        raise TooLarge(f"The packed folder has {size / 2**20:,.0f} MiB, and the limit is {limit_mib:g}. {_FIX}")
    with received(stream, size) as (file, _):
        upload = Upload(project=project, size=size, files=_count_files(file))
        file.seek(0)
        upload.file = default_storage.save(f"uploads/{project.pk}/{upload.id}.tar.gz", File(file))
    with transaction.atomic():
        upload.save(force_insert=True)
        record(actor, "upload.created", target=upload, project=project, size=size, files=upload.files)
    return upload


def find_upload(project: Project, upload_id: str) -> Upload:
    try:
        upload = project.uploads.get(pk=uuid.UUID(upload_id))
    except (ValueError, Upload.DoesNotExist):
        raise Invalid(
            f"{project} has no upload {quoted(upload_id)}. Upload the folder again.", field="upload"
        ) from None
    hold_upload(upload)
    return upload


def hold_upload(upload: Upload) -> None:
    """Refuses one that has expired. In a transaction, retention cannot take it until that ends."""
    is_there = bool(upload.file)
    if is_there and connection.in_atomic_block and upload.created_at < timezone.now() - _UNUSED_LASTS:
        is_there = bool(Upload.objects.filter(pk=upload.pk).exclude(file="").select_for_update(no_key=True))
    if not is_there:
        raise Expired(
            "The job's uploaded folder has expired, under the pool's retention policy. Upload the folder again.",
            field="upload",
        )


@transaction.atomic
def delete_unused_uploads() -> None:
    # Whatever can point at an upload keeps it: a job, a service's revision or a template.
    pointers = (it.related_model._base_manager.filter(**{it.field.name: OuterRef("pk")}) for it in _relations())
    unused = Upload.objects.filter(*(~Exists(rows) for rows in pointers), created_at__lt=timezone.now() - _UNUSED_LASTS)
    for upload in unused.select_related("project").select_for_update(skip_locked=True, of=["self"])[:500]:
        if upload.file:
            record(SYSTEM, "upload.expired", target=upload, project=upload.project)
            discard([str(upload.file)])
        upload.delete()


def _relations() -> list[Any]:
    return [field for field in Upload._meta.get_fields(include_hidden=True) if field.one_to_many]


class _BoundedGzip(gzip.GzipFile):
    """tarfile reads an extended header whole, however large it claims to be."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _MAX_HEADER_BYTES:
            raise Invalid("The archive has an oversized header. Pack the folder with `gpuyard run`, or with tar.")
        if self.tell() > MAX_UNPACKED_BYTES + MAX_FILES * 4096:
            raise TooLarge(f"Unpacked, the folder has more than {MAX_UNPACKED_BYTES // 2**30} GiB. {_FIX}")
        return super().read(size)


def _count_files(file: IO[bytes]) -> int:
    """Refuses what an agent would refuse to unpack, so that the user hears of it now."""
    entries = files = unpacked = 0
    try:
        unzipped: Any = _BoundedGzip(fileobj=file, mode="rb")
        with tarfile.open(fileobj=unzipped, mode="r:") as archive:
            for entry in archive:
                _require_inside(entry)
                entries, files, unpacked = entries + 1, files + (not entry.isdir()), unpacked + entry.size
                if files > MAX_FILES or entries > 2 * MAX_FILES or unpacked > MAX_UNPACKED_BYTES:
                    raise TooLarge(
                        f"A folder has at most {MAX_FILES:,} files and {MAX_UNPACKED_BYTES // 2**30} GiB. {_FIX}"
                    )
        while unzipped.read(_MAX_HEADER_BYTES):  # The checksum is at the very end.
            pass
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error, RecursionError, ValueError, OverflowError):
        raise Invalid("The upload is not a whole gzipped tar archive. Pack it with `tar czf`.") from None
    return files


def _require_inside(entry: tarfile.TarInfo) -> None:
    if not (entry.isfile() or entry.isdir() or entry.issym() or entry.islnk()):
        raise Invalid(f"{quoted(entry.name)} is not a file, a folder or a link. Leave it out.")
    if entry.size < 0:  # It would count against the limit, and send tarfile back to an earlier entry.
        raise Invalid(f"{quoted(entry.name)} has a size below zero. Pack the folder again.")
    paths = [entry.name]
    if entry.issym() or entry.islnk():
        paths.append(posixpath.join(posixpath.dirname(entry.name) if entry.issym() else "", entry.linkname))
    if any(posixpath.normpath(path).split("/")[0] in ("", "..") for path in paths):
        raise Invalid(f"{quoted(entry.name)} leads outside the folder. Leave it out.")
