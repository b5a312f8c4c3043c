import os
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from itertools import islice
from pathlib import Path
from typing import Any

from gpuyard import _config
from gpuyard._advice import Advising
from gpuyard._batch import Batch
from gpuyard._budgets import Budgets
from gpuyard._clusters import Clusters
from gpuyard._config import StrPath
from gpuyard._errors import ConfigError, NotFoundError, WaitTimeoutError
from gpuyard._governing import Governing
from gpuyard._http import OUTAGE_PATIENCE_S, Api, segment
from gpuyard._isolation import Isolating
from gpuyard._ledger import Ledger
from gpuyard._node_pools import NodePools
from gpuyard._part import MAX_PAGE_SIZE
from gpuyard._reach import Reach
from gpuyard._records import Event, Job, LogLine, Node, Output, Project, Quote, Secret, Usage, load
from gpuyard._reports import Reports, usage_query
from gpuyard._services import Services
from gpuyard._sharing import Sharing
from gpuyard._templates import Templates
from gpuyard._tokens import Tokens
from gpuyard._volumes import Volumes
from gpuyard._watching import Watching

SHORTEST_PAUSE_S = 0.1
LONGEST_PAUSE_S = 1.0


class Client(
    Clusters,
    NodePools,
    Governing,
    Watching,
    Volumes,
    Ledger,
    Reports,
    Budgets,
    Services,
    Sharing,
    Batch,
    Advising,
    Templates,
    Tokens,
    Isolating,
    Reach,
):
    """One account on one GPUyard server.

    What is not given comes from GPUYARD_URL, GPUYARD_TOKEN and GPUYARD_PROJECT, and then from the configuration file.
    So does `ca_file`, the certificate of a private authority, from GPUYARD_CA_FILE.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        project: str | None = None,
        config: StrPath | None = None,
        ca_file: StrPath | None = None,
    ) -> None:
        self._use(_config.resolve(url, token, project, config, ca_file))

    @classmethod
    def _of(cls, config: _config.Config) -> "Client":
        """For a login, which has settled all of it and saved none yet."""
        client = cls.__new__(cls)
        client._use(config)
        return client

    def _use(self, config: _config.Config) -> None:
        self._config = config
        self._api = Api(config.url, config.token, config.authority)

    @property
    def url(self) -> str:
        return self._config.url

    def close(self) -> None:
        self._api.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def quote(self, job: Mapping[str, Any] | StrPath | bytes, *, project: str | None = None) -> Quote:
        """What a job, given as to `submit`, would cost and when it would start."""
        from gpuyard._submit import ask, read_job_file

        content = job if isinstance(job, Mapping | bytes) else read_job_file(job)
        return load(Quote, ask(self._api, self._config, "/quotes", content, project=project))

    def submit(
        self,
        job: Mapping[str, Any] | StrPath | bytes,
        *,
        folder: StrPath | None = None,
        project: str | None = None,
        quote: str | None = None,
        option: str | None = None,
    ) -> Job:
        """Submit a mapping of a job file's keys, a job file's path, or its bytes. Only a given `folder` is uploaded.

        With a `quote`'s id, the job is held to that quote's ceiling. `option` is the key of one of its options.
        """
        from gpuyard._submit import read_job_file, submit

        content = job if isinstance(job, Mapping | bytes) else read_job_file(job)
        reply = submit(self._api, self._config, content, folder=folder, project=project, quote=quote, option=option)
        return load(Job, reply)

    def run(self, command: str | Sequence[str], *, folder: StrPath | None = None, **keys: Any) -> Job:
        """Upload `folder` (the current one by default) and submit `command` to run in it, without waiting.

        `keys` are those of a job file, such as `resources={"gpus": 1}`.
        """
        from gpuyard._submit import implied_folder

        job = {**keys, "command": command if isinstance(command, str) else list(command)}
        return self.submit(job, folder=implied_folder(os.curdir) if folder is None else folder)

    def job(self, job_id: int) -> Job:
        return self._job(job_id)

    def jobs(
        self,
        *,
        project: str | None = None,
        state: str | Sequence[str] | None = None,
        owner: str | None = None,
        search: str | None = None,
        limit: int | None = 100,
    ) -> list[Job]:
        """The newest `limit` jobs (all if None) of `project`, or else of every project that the caller may see."""
        states = state if isinstance(state, str) else ",".join(state or ())
        page_size = min(limit or MAX_PAGE_SIZE, MAX_PAGE_SIZE)
        query = {"project": project, "state": states or None, "owner": owner, "search": search, "limit": page_size}
        return [load(Job, job) for job in islice(self._api.pages("/jobs", query), limit)]

    def wait(self, job_id: int, *, timeout_s: float | None = None) -> Job:
        """The job once it has ended, in whichever way. A restart of the server is waited out."""
        deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        pause_s = SHORTEST_PAUSE_S
        while not (job := self._job(job_id, min(OUTAGE_PATIENCE_S, deadline - time.monotonic()))).ended:
            left_s = deadline - time.monotonic()
            if left_s <= 0:
                raise WaitTimeoutError(f"Job {job_id} is still {job.state} after {timeout_s:g} s.")
            time.sleep(min(pause_s, left_s))
            pause_s = min(pause_s * 1.3, LONGEST_PAUSE_S)
        return job

    def cancel(self, job_id: int) -> Job:
        """Ask the job to stop. It may take its grace period to do so."""
        return load(Job, self._api.send("POST", f"/jobs/{segment(job_id)}/cancel"))

    def events(self, job_id: int) -> list[Event]:
        return [load(Event, event) for event in self._list(f"/jobs/{segment(job_id)}/events")]

    def logs(
        self,
        job_id: int,
        *,
        follow: bool = False,
        after: int = 0,
        rank: int | None = None,
        task: int | None = None,
        search: str | None = None,
        errors: bool = False,
    ) -> Iterator[LogLine]:
        """The lines after number `after`. With `follow` they go on until the job ends, through server restarts.

        `search` keeps those that hold that text, in any case, and `errors` those that are errors.
        """
        only: dict[str, Any] = {"rank": rank, "task": task, "search": search, "errors": errors}
        for page in self._log_pages(job_id, follow=follow, after=after, **only):
            yield from (load(LogLine, line) for line in page["results"])

    def outputs(self, job_id: int) -> list[Output]:
        return [load(Output, output) for output in self._list(f"/jobs/{segment(job_id)}/outputs")]

    def download(
        self, job_id: int, paths: str | Sequence[str] = (), *, to: StrPath | None = None, force: bool = False
    ) -> list[Path]:
        """Save the outputs, or those at and below `paths`, in the folder `to` (`job-ID` by default)."""
        from gpuyard._download import download, select

        outputs = select(self._unexpired_outputs(job_id), [paths] if isinstance(paths, str) else paths, job_id)
        return download(self._api, job_id, outputs, Path(f"job-{job_id}" if to is None else to), force=force)

    def nodes(self) -> list[Node]:
        return [load(Node, node) for node in self._list("/nodes")]

    def projects(self) -> list[Project]:
        return [load(Project, project) for project in self._list("/projects")]

    def usage(
        self,
        *,
        project: str | None = None,
        start: date | str | None = None,
        end: date | str | None = None,
        **filters: Any,
    ) -> Usage:
        """What `project`, or else every project that the caller may see, has used; this month by default."""
        reply = self._api.get("/usage", usage_query(start, end, project=project, **filters))
        if "cost" not in reply:
            raise self._api.not_gpuyard()
        return load(Usage, reply)

    def secrets(self, *, project: str | None = None) -> list[Secret]:
        return [load(Secret, secret) for secret in self._list(f"{self._project_route(project)}/secrets")]

    def set_secret(self, name: str, value: str, *, project: str | None = None) -> None:
        self._api.send("PUT", f"{self._project_route(project)}/secrets/{segment(name)}", {"value": value})

    def delete_secret(self, name: str, *, project: str | None = None) -> None:
        self._api.send("DELETE", f"{self._project_route(project)}/secrets/{segment(name)}")

    def _job(self, job_id: int, patience_s: float | None = None) -> Job:
        reply = self._api.get(f"/jobs/{segment(job_id)}", patience_s=patience_s)
        if "state" not in reply:
            raise self._api.not_gpuyard()
        return load(Job, reply)

    def _unexpired_outputs(self, job_id: int) -> list[Output]:
        if outputs := self.outputs(job_id):
            return outputs
        if expired_at := self.job(job_id).raw.get("retention", {}).get("outputs", {}).get("expired_at"):
            detail = f"The outputs of job {job_id} expired on {expired_at[:10]}, under the pool's retention policy."
            raise NotFoundError(detail, code="expired")
        return []

    def _log_pages(self, job_id: int, *, follow: bool, after: int, **only: Any) -> Iterator[Any]:
        only |= {"errors": "true" if only.get("errors") else None}
        route, patience_s = f"/jobs/{segment(job_id)}/logs", OUTAGE_PATIENCE_S if follow else None
        pause_s, unfinished = SHORTEST_PAUSE_S, None
        while True:
            page = self._api.get(route, {"after": after, "limit": 5000, **only}, patience_s=patience_s)
            if "complete" not in page:
                raise self._api.not_gpuyard()
            if (only.get("search") or only["errors"]) and "last_seq" not in page:
                raise ConfigError("This server is too old to search a log. Pipe it through grep.", code="old_server")
            yield page
            after = page["cursor"]
            if page["next"]:
                continue
            if page["complete"] or not follow:
                return
            lively = page["results"] or page["unfinished"] != unfinished
            pause_s = SHORTEST_PAUSE_S if lively else min(pause_s * 1.3, LONGEST_PAUSE_S)
            unfinished = page["unfinished"]
            time.sleep(pause_s)
