"""Which fields each kind of scenario puts first. The others that apply to it are under More options."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from marketplace.catalogue.models import Kind

Rows = tuple[tuple[str, ...], ...]

_AFTER = ("after", "after_failure", "after_any")
_FOLDED: dict[str, Rows] = {
    "Software": (("image", "framework"), ("setup",), ("env", "volumes"), ("secrets",)),
    "Hardware": (("gpu_models", "mig", "gpu_memory"), ("cpus", "memory", "nodes"), ("cuda", "driver", "within")),
    "Scheduling": (
        ("queue", "max_cost"),
        ("clusters", "choose"),
        ("retries", "array", "simulate"),
        _AFTER,
        ("preemptible",),
        ("spread",),
    ),
}
_ONE_TASK = ("array", "spread")
_ONE_NODE = ("framework", "nodes", "within")


@dataclass(frozen=True, slots=True)
class Layout:
    button: str
    work: Rows
    size: Rows
    more: Mapping[str, Rows] = field(default_factory=dict)
    unused: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    hints: Mapping[str, str] = field(default_factory=dict)
    placeholders: Mapping[str, str] = field(default_factory=dict)

    def folded(self) -> dict[str, Rows]:
        elsewhere = {name for row in self.work + self.size for name in row} | set(self.unused)
        return {
            title: tuple(tuple(name for name in row if name not in elsewhere) for row in rows)
            for title, rows in {**self.more, **_FOLDED}.items()
        }


LAYOUTS = {
    Kind.BATCH: Layout("Submit job", work=(("command",),), size=(("gpus", "time_limit", "array"),)),
    Kind.TRAINING: Layout(
        "Start training",
        work=(("command",), ("framework",)),
        size=(("nodes", "gpus", "time_limit"),),
        labels={"gpus": "GPUs per node"},
        hints={"command": "Start it as you would on one machine."},
        placeholders={"command": "torchrun train.py"},
    ),
    Kind.INFERENCE: Layout(
        "Start service",
        work=(("command",), ("port", "health")),
        size=(("replicas", "gpus"), ("time_limit", "max_cost")),
        more={"Service": (("target_load", "start_within", "scale_down_after"),)},
        unused=(*_ONE_TASK, *_ONE_NODE, "retries"),
        labels={"gpus": "GPUs per replica"},
        hints={"command": "It serves HTTP on $GPUYARD_PORT.", "time_limit": "For the whole service."},
        placeholders={"command": "python serve.py", "port": "8000", "time_limit": "Until stopped"},
    ),
    Kind.RENDER: Layout(
        "Start rendering",
        work=(("command",), ("frames", "frames_per_task")),
        size=(("gpus", "cpus", "time_limit"),),
        unused=("array", *_ONE_NODE),
        labels={"gpus": "GPUs per task", "cpus": "CPUs per task"},
        hints={
            "command": "It draws frame $GPUYARD_FRAME, and writes the image to $GPUYARD_OUTPUT_DIR.",
            "time_limit": "For each task.",
        },
        placeholders={"retries": "2"},
    ),
    Kind.NOTEBOOK: Layout(
        "Start notebook",
        work=(),
        size=(("gpus", "time_limit", "idle_timeout"),),
        unused=(*_ONE_TASK, *_ONE_NODE, *_AFTER, "retries"),
        placeholders={"name": "notebook", "idle_timeout": "The pool's default"},
    ),
    Kind.CONTAINER: Layout(
        "Run container",
        work=(("image",), ("command",), ("env",)),
        size=(("gpus", "time_limit", "port"),),
        hints={"image": "Any that the hosts can pull.", "command": "Leave it empty to run the image's own."},
        placeholders={"image": "python:3.12", "command": ""},
    ),
}
