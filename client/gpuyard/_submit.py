"""Check, upload, submit: in that order, so that a wrong job uploads nothing."""

import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from gpuyard._config import Config, StrPath
from gpuyard._errors import ApiError, FileError
from gpuyard._http import Api, segment

log = logging.getLogger("gpuyard")

# Well above what a server takes. It only keeps a file named by mistake out of memory.
MAX_JOB_FILE_BYTES = 4 * 2**20


def submit(
    api: Api,
    config: Config,
    job: Mapping[str, Any] | bytes,
    *,
    folder: StrPath | None,
    project: str | None,
    quote: str | None = None,
    option: str | None = None,
) -> Any:
    picked = {"quote": quote, "option": option}
    place = check_and_upload(api, config, job, folder=folder, project=project, **picked)
    return api.send("POST", "/jobs", job, query=place | picked, content_type=_content_type(job))


def check_and_upload(
    api: Api, config: Config, job: Mapping[str, Any] | bytes, *, folder: StrPath | None, **query: Any
) -> dict[str, Any]:
    """Gives the job's `project`, and its `upload` if there is one."""
    _require_folder(folder)
    verdict = ask(api, config, "/jobs/check", job, **query)
    place = {"project": verdict["project"]}
    if folder is not None and not verdict["simulated"]:
        place["upload"] = _upload(api, config, folder, verdict)
    return place


def update(api: Api, config: Config, job_id: int, job: Mapping[str, Any] | bytes, *, folder: StrPath | None) -> Any:
    _require_folder(folder)
    route, query = f"/jobs/{segment(job_id)}/service/revisions", {}
    if folder is not None:
        verdict = api.send("POST", f"{route}/check", job, content_type=_content_type(job))
        query["upload"] = _upload(api, config, folder, verdict)
    return api.send("POST", route, job, query=query, content_type=_content_type(job))


def _require_folder(folder: StrPath | None) -> None:
    if folder is not None and not os.path.isdir(folder):
        raise FileError(f"There is no folder {os.fspath(folder)} to upload.")


def _upload(api: Api, config: Config, folder: StrPath, verdict: Mapping[str, Any]) -> str:
    from gpuyard._pack import Limits, packed

    limits = Limits(packed_bytes=verdict.get("max_upload_bytes", Limits.packed_bytes))
    with packed(Path(folder), limits, private=config.file) as archive:
        query = {"project": verdict["project"]}
        return api.send("POST", "/uploads", archive, query=query, content_type="application/gzip")["id"]


def ask(
    api: Api, config: Config, route: str, job: Mapping[str, Any] | bytes, *, project: str | None, **query: Any
) -> Any:
    """Sends a job to a route that does not submit it."""
    query["project"] = project or config.project
    reply = api.send("POST", route, job, query=query, content_type=_content_type(job))
    if "project" not in reply:
        raise api.not_gpuyard()
    if project and reply["project"].lower() != project.lower():
        raise ApiError(f"The job names the project {reply['project']}, but {project} was asked for. Drop one.")
    return reply


def _content_type(job: Mapping[str, Any] | bytes) -> str:
    return "application/yaml" if isinstance(job, bytes) else "application/json"


def read_job_file(path: StrPath) -> bytes:
    try:
        with open(path, "rb") as stream:
            return read_job(stream, os.fspath(path))
    except OSError as error:
        raise FileError(f"Cannot read the job file {os.fspath(path)}: {error.strerror}.") from error


def read_job(stream: IO[bytes], name: str) -> bytes:
    content = stream.read(MAX_JOB_FILE_BYTES + 1)
    if len(content) > MAX_JOB_FILE_BYTES:
        raise FileError(f"{name} is over 4 MiB, far too large for a job file.", code="too_large")
    if not content.strip():
        raise FileError(f"{name} is empty. A job file needs at least a line like `command: python train.py`.")
    return content


def implied_folder(folder: StrPath) -> Path | None:
    """The folder to upload when none was named, unless it is one that holds far more than a project."""
    place = Path(os.path.realpath(folder))
    home = Path(os.path.realpath(os.path.expanduser("~")))
    temporary = {Path(os.path.realpath(name)) for name in (tempfile.gettempdir(), "/tmp", "/var/tmp")}
    if place == place.parent:
        what = "the root of the file system"
    elif home.is_relative_to(place):
        what = "your home folder" if place == home else "above your home folder"
    elif place in temporary:
        what = "the system's temporary folder"
    else:
        return place
    log.warning("Nothing is uploaded, because %s is %s. To upload a folder, name it with --folder.", place, what)
    return None
