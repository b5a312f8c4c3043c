"""The SDK's calls for arrays and renders."""

from collections.abc import Sequence
from dataclasses import dataclass

from gpuyard._http import segment
from gpuyard._part import Part
from gpuyard._records import Job, _Record, load


@dataclass(frozen=True, repr=False, eq=False)
class Task(_Record):
    index: int | None
    state: str
    reason: str
    message: str
    exit_code: int | None


class Batch(Part):
    def tasks(self, job_id: int, *, state: str | Sequence[str] | None = None) -> list[Task]:
        states = state if isinstance(state, str) else ",".join(state or ())
        pages = self._api.pages(f"/jobs/{segment(job_id)}/tasks", {"state": states or None, "limit": 1000})
        return [load(Task, task) for task in pages]

    def retry(self, job_id: int) -> Job:
        """Submit an array's failed tasks again, and give the new job."""
        return load(Job, self._api.send("POST", f"/jobs/{segment(job_id)}/retry"))
