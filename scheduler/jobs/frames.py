"""A render is an array whose tasks each take a run of its frames. A task's index is its first frame."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from scheduler.jobs.units import Array

DEFAULT_RETRIES = 2


def tasks_for(frames: Array, per_task: int) -> Array:
    return Array(frames.text, frames.indexes[::per_task], frames.max_parallel)


def frames_of_task(frames: Array, per_task: int, index: int) -> Sequence[int]:
    first = bisect_left(frames.indexes, index)
    return frames.indexes[first : first + per_task]


def frame_variables(frames: Sequence[int]) -> dict[str, str]:
    return {
        "GPUYARD_FRAME": str(frames[0]),
        "GPUYARD_LAST_FRAME": str(frames[-1]),
        "GPUYARD_FRAMES": ",".join(map(str, frames)),
    }


def as_ranges(indexes: Iterable[int]) -> str:
    """As `array` and `frames` are written: 1-3,7."""
    runs: list[list[int]] = []
    for index in sorted(indexes):
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
