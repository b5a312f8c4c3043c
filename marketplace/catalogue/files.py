"""The files that an order from the portal runs in: a preset's starter, or an upload that may be another project's."""

import io
import tarfile
import time
import uuid

from marketplace.catalogue.models import Preset
from projects.access import Right, allowed_projects
from projects.actor import Actor
from projects.errors import Invalid
from projects.models import Project
from scheduler.jobs.models import Upload
from scheduler.jobs.uploads import store_upload


def own_upload(actor: Actor, upload_id: str) -> Upload:
    """One that the actor could run a job in, and so could read."""
    try:
        return Upload.objects.get(pk=uuid.UUID(upload_id), project__in=allowed_projects(actor, Right.SUBMIT))
    except (ValueError, Upload.DoesNotExist):
        raise Invalid("These files are no longer kept. Choose them again.", field="upload") from None


def upload_into(*, actor: Actor, project: Project, upload: Upload) -> Upload:
    if upload.project_id == project.pk:
        return upload
    with upload.file.open("rb") as archive:
        return store_upload(actor=actor, project=project, stream=archive, size=upload.size)


def upload_starter(*, actor: Actor, project: Project, preset: Preset) -> Upload:
    content, archive = preset.starter_text.replace("\r\n", "\n").encode(), io.BytesIO()
    entry = tarfile.TarInfo(preset.starter_name)
    entry.size, entry.mtime, entry.mode = len(content), int(time.time()), 0o755 if content[:2] == b"#!" else 0o644
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(entry, io.BytesIO(content))
    packed = archive.getvalue()
    return store_upload(actor=actor, project=project, stream=io.BytesIO(packed), size=len(packed))
