"""An array's progress, and a render's frames, as pages show them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.db.models import Q

from scheduler.jobs.arrays import count_states, family_of, is_array, latest_tasks
from scheduler.jobs.frames import as_ranges, frames_of_task
from scheduler.jobs.models import Job, Output, Task
from scheduler.jobs.previews import has_preview
from scheduler.jobs.spec import parse_spec
from scheduler.jobs.states import ENDED, State

_IN_THE_BAR = (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.STOPPING, State.RUNNING, State.STARTING)
_TILES = 24
_PICTURES_OF_A_TASK = 24


@dataclass(frozen=True, slots=True)
class Tile:
    task: Task
    caption: str
    output: Output | None = None
    is_picture: bool = False


def progress_of(job: Job) -> dict[str, Any] | None:
    if not is_array(job):
        return None
    tasks = latest_tasks(job)
    counts = count_states(tasks)
    parts, start = [], 0.0
    for state in _IN_THE_BAR:
        width = 100 * counts[state] / counts.total()
        parts.append({"state": state, "x": f"{start:.2f}%", "width": f"{width:.2f}%"})
        start += width
    is_render = "frames" in job.spec
    # A long render shows where it has got to, and an ended one its beginning.
    begun = tasks.exclude(state=State.QUEUED)
    under_way = any(count for state, count in counts.items() if state not in ENDED)
    shown = list(begun.reverse()[:_TILES])[::-1] if is_render and under_way else []
    return {
        "is_render": is_render,
        "noun": "frame" if is_render and "frames_per_task" not in job.spec else "task",
        "total": counts.total(),
        "counts": {state: counts[state] for state in State.values if counts[state]},
        "parts": parts,
        "family": list(family_of(job).values_list("id", flat=True)),
        "under_way": under_way,
        "tiles": tiles_of(job, shown if len(shown) == _TILES else tasks[:_TILES])[:_TILES] if is_render else [],
    }


def tiles_of(job: Job, tasks: Iterable[Task]) -> list[Tile]:
    """One for each picture, and one for a task that has none."""
    spec, tasks = parse_spec(family_of(job)[0].spec), list(tasks)
    assert spec.frames is not None
    files = _files_of([task for task in tasks if task.state == State.SUCCEEDED])
    tiles = []
    for task in tasks:
        frames = frames_of_task(spec.frames, spec.frames_per_task, task.index or 0)
        caption = f"Frame {frames[0]}" if len(frames) == 1 else f"Frames {as_ranges(frames)}"
        written = files[task.job_id, f"task-{task.index}"]
        if pictures := list(filter(has_preview, written))[:_PICTURES_OF_A_TASK]:
            for picture in pictures:
                name = caption if len(pictures) == 1 else picture.path.partition("/")[2]
                tiles.append(Tile(task, name, picture, is_picture=True))
        else:
            tiles.append(Tile(task, caption, written[0] if written else None))
    return tiles


def _files_of(tasks: list[Task]) -> dict[tuple[int, str], list[Output]]:
    wanted = Q(pk=None)
    for task in tasks:
        wanted |= Q(job=task.job_id, path__startswith=f"task-{task.index}/")
    files = defaultdict(list)
    for output in Output.objects.filter(wanted):
        files[output.job_id, output.path.partition("/")[0]].append(output)
    return files
