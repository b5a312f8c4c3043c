"""The nearest request that the pool could run, for one that it never could."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from typing import Any

from billing.gpu_names import words
from marketplace.quoting.changes import with_change
from marketplace.quoting.results import Change
from marketplace.quoting.words import listed
from projects.errors import Invalid, Refusal
from projects.wording import counted
from scheduler.core import fit
from scheduler.core.types import WHOLE, Gpu, Node, Shape
from scheduler.jobs.needs import models_in, shape_of
from scheduler.jobs.services import Submission
from scheduler.jobs.units import format_size

_MOST_TRIED = 40


@dataclass(slots=True)
class Nearest:
    """Each changed key adds 1 to the distance, and up to 1 more for how much of what was asked is lost."""

    change: Change = field(default_factory=dict)
    parts: dict[str, str] = field(default_factory=dict)
    distance: float = 0

    def alter(self, key: str, value: Any, text: str, *, kept: float = 1, section: str = "resources") -> None:
        (self.change.setdefault(section, {}) if section else self.change)[key] = value
        self.parts[key] = text
        self.distance += 2 - min(kept, 1)

    @property
    def text(self) -> str:
        return f"The nearest that can run has {listed(list(filter(None, self.parts.values())))}."

    def as_json(self) -> dict[str, Any]:
        return {"text": self.text, "change": self.change}


def offering(refusal: Refusal, nearest: Nearest | None) -> Refusal:
    if nearest is not None:
        field, message = refusal.errors[-1]
        refusal.errors[-1] = field, f"{message} {nearest.text}"
        refusal.details["nearest"] = nearest.as_json()
    return refusal


def with_time_limit(limit: str) -> Nearest:
    nearest = Nearest()
    nearest.alter("time_limit", limit, f"a time limit of {limit}", section="")
    return nearest


def nearest_possible(submission: Submission, pool: Sequence[Node]) -> Nearest | None:
    """It fits the request to each kind of node in turn, and takes the fit that changes least."""
    models = models_in(pool)
    shape = shape_of(submission.needs, models)
    if shape.clusters and not fit.why_never(replace(shape, clusters=None), pool):
        anywhere = Nearest()
        anywhere.alter("clusters", None, "any cluster", section="placement")
        return anywhere
    site = Shape(
        clusters=shape.clusters,
        simulated=shape.simulated,
        needs_container=shape.needs_container,
        storages=shape.storages,
        volume_features=shape.volume_features,
    )
    nodes = [node for node in pool if fit.software_suits(site, node)]
    fitted: dict[str, Nearest] = {}
    for node in {_kind_of(node): node for node in nodes}.values():
        for nearest in _fitted_to(node, submission, shape):
            fitted.setdefault(json.dumps(nearest.change), nearest)
    possible = []
    for nearest in sorted(fitted.values(), key=lambda it: it.distance)[:_MOST_TRIED]:
        try:
            _fit_gang(nearest, shape, shape_of(with_change(submission, nearest.change).needs, models), nodes)
            if not fit.why_never(shape_of(with_change(submission, nearest.change).needs, models), nodes):
                possible.append(nearest)
        except Invalid:  # The job's other keys rule this change out.
            continue
    return min(possible, key=lambda it: it.distance, default=None)


def _kind_of(node: Node) -> Any:
    gpus = Counter((gpu.model, gpu.mig_profile, gpu.memory_mib) for gpu in node.gpus)
    return node.cpu_milli, node.memory_mib, node.cuda, node.driver, frozenset(gpus.items())


def _fitted_to(node: Node, submission: Submission, shape: Shape) -> Iterator[Nearest]:
    kinds = {(gpu.model, gpu.mig_profile): gpu for gpu in node.gpus} if shape.gpu_milli else {}
    for gpu in kinds.values() or [None]:
        nearest = Nearest()
        if gpu is not None:
            _fit_gpus(nearest, submission, shape, node, gpu)
            _fit_software(nearest, shape, node)
        elif shape.gpu_milli:
            for key in ("gpus", "mig", "gpu_models", "gpu_memory", "cuda", "driver"):
                if getattr(submission.spec.resources, key):
                    nearest.alter(key, None, "no GPU" if key in ("gpus", "mig") else "", kept=0)
            nearest.distance += 100  # Any GPU is nearer than none.
        if shape.cpu_milli and shape.cpu_milli > node.cpu_milli:
            cpus = node.cpu_milli // WHOLE or node.cpu_milli / WHOLE
            nearest.alter("cpus", cpus, counted(cpus, "CPU"), kept=node.cpu_milli / shape.cpu_milli)
        if (memory_mib := fit.host_needs(shape, node)[1]) > node.memory_mib and (shape.memory_mib or not gpu):
            memory = format_size(node.memory_mib // 1024 * 1024 or node.memory_mib)
            nearest.alter("memory", memory, f"{memory} of memory", kept=node.memory_mib / memory_mib)
        yield nearest


def _fit_gpus(nearest: Nearest, submission: Submission, shape: Shape, node: Node, gpu: Gpu) -> None:
    asked = submission.spec.resources
    if shape.gpu_models is not None and gpu.model not in shape.gpu_models:
        typed = [word for pattern in asked.gpu_models for word in words(pattern)]
        likeness = max(SequenceMatcher(None, one, other).ratio() for one in typed for other in words(gpu.model))
        nearest.alter("gpu_models", [gpu.model], f"the model {gpu.model}", kept=likeness)
    if (gpu.memory_mib or 0) < shape.gpu_memory_mib:
        on_the_box = f"{round((gpu.memory_mib or 0) / 1024)}GB" if (gpu.memory_mib or 0) >= 6144 else None
        text = f"{on_the_box} of GPU memory" if on_the_box else "any amount of GPU memory"
        nearest.alter("gpu_memory", on_the_box, text, kept=(gpu.memory_mib or 0) / shape.gpu_memory_mib)
    if gpu.mig_profile and gpu.mig_profile != shape.mig_profile:
        wanted_gib = _slice_gib(shape.mig_profile) if shape.mig_profile else math.inf
        gib = _slice_gib(gpu.mig_profile)
        # A larger slice still holds the job, so it is nearer than any smaller one.
        kept = 0.5 + wanted_gib / gib / 2 if gib >= wanted_gib else gib / wanted_gib / 2
        nearest.alter("mig", gpu.mig_profile, f"a {gpu.mig_profile} slice", kept=kept)
        if asked.gpus:
            nearest.alter("gpus", None, "", kept=0)
            nearest.distance += 10 * (asked.gpus > 1)
    elif shape.mig_profile and not gpu.mig_profile:
        nearest.alter("mig", None, "")
        nearest.alter("gpus", 1, "a whole GPU")
    elif (most := sum((it.model, it.mig_profile) == (gpu.model, gpu.mig_profile) for it in node.gpus)) < asked.gpus:
        # With a framework to join them, more nodes can make up for smaller ones.
        nodes = math.ceil(asked.nodes * asked.gpus / most) if submission.spec.framework else asked.nodes
        each = " on each node" if nodes > 1 else ""
        nearest.alter("gpus", most, counted(most, "GPU") + each, kept=most / asked.gpus)
        if nodes != asked.nodes:
            nearest.alter("nodes", nodes, counted(nodes, "node"))


def _fit_software(nearest: Nearest, shape: Shape, node: Node) -> None:
    for key, name, asked, present in (
        ("cuda", "CUDA", shape.cuda, node.cuda),
        ("driver", "driver", shape.driver, node.driver),
    ):
        if asked is not None and (present or ()) < asked:
            version = ".".join(map(str, present or ()))
            nearest.alter(key, version or None, f"{name} {version}" if version else f"any {name} version")


def _fit_gang(nearest: Nearest, asked: Shape, shape: Shape, nodes: Sequence[Node]) -> None:
    if shape.nodes == 1:
        return
    suitable = [node for node in nodes if fit.suits(shape, node)]
    together, anywhere = (
        max(Counter(filter(None, (fit.domain(node, span) for node in suitable))).values(), default=0)
        for span in (shape.within, "cluster")
    )
    if together < shape.nodes and anywhere > together:
        nearest.alter("within", None, "its nodes anywhere in the cluster", section="placement")
    if 0 < anywhere < shape.nodes:
        kept = anywhere * max(shape.gpu_milli, 1) / (asked.nodes * max(asked.gpu_milli, 1))
        nearest.alter("nodes", anywhere, counted(anywhere, "node"), kept=kept)


def _slice_gib(profile: str) -> int:
    return max(int(profile.rpartition("g.")[2].partition("gb")[0] or 0), 1)
