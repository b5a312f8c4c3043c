"""What the audit trail says of the things that a job uses. Of secrets, it gives only the names."""

from collections.abc import Iterable
from typing import Any

from scheduler.core.types import Placement
from scheduler.jobs.models import Job, Task


def things_used(job: Job, task: Task | None = None) -> dict[str, Any]:
    """A service's replica runs a revision, which may differ from the job as it was submitted."""
    source = task.revision if task and task.revision else job
    named = {key: sorted(source.spec[key]) for key in ("volumes", "secrets") if source.spec.get(key)}
    return {"image": source.image, **named}


def placed_on(placements: Iterable[Placement]) -> dict[str, list[str]]:
    places = list(placements)
    return {"nodes": [it.node for it in places], "gpus": [uuid for it in places for uuid in it.gpus]}
