"""The ways in which a job could run, and the small changes that might start it sooner."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from django.utils.text import slugify

from marketplace.quoting.changes import apply_change, with_change
from marketplace.quoting.results import Change
from marketplace.quoting.words import span
from projects.errors import Invalid
from projects.wording import counted
from scheduler.core import fit
from scheduler.core.types import WHOLE, Node, Shape
from scheduler.jobs.needs import models_in, shape_of
from scheduler.jobs.services import Submission
from scheduler.jobs.units import format_duration

MAX_HARDWARE_CHOICES = 12
MAX_CLUSTER_CHOICES = 8
AS_WRITTEN = "as-written"
_LIMITS_S = tuple(60 * minutes for minutes in (1440, 720, 480, 360, 240, 180, 120, 60, 30, 15, 10, 5, 2, 1))
_LIMITS_TRIED = 6
# Someone is using these while they run, so being stopped for another job is no way to run them.
_ATTENDED = ("inference", "notebook")


@dataclass(frozen=True, slots=True)
class Choice:
    key: str
    label: str
    change: Change
    submission: Submission
    shape: Shape
    models: frozenset[str]  # those that it could be placed on
    as_asked: bool
    gpu_model: str | None
    cluster: str = ""  # if it is the job as written, kept to this one

    @property
    def is_a_model(self) -> bool:
        """It is the job as written, on one of the models that it allows."""
        return self.as_asked and not self.cluster

    @property
    def preemptible(self) -> bool:
        return self.submission.spec.preemptible or self.submission.queue.preemptible


class Chooser:
    def __init__(self, submission: Submission, pool: Sequence[Node], *, preemption: bool) -> None:
        self._submission, self._models = submission, models_in(pool)
        self._shape = shape_of(submission.needs, self._models)
        self._nodes = [node for node in pool if fit.software_suits(self._shape, node)]
        spec = submission.spec
        self._may_flip = not submission.queue.preemptible and (
            spec.preemptible or (preemption and spec.rerun and spec.scenario not in _ATTENDED)
        )
        written = self._choice(AS_WRITTEN, {})
        assert written is not None
        self.as_written = written

    def options(self) -> list[Choice]:
        """Each model that the job allows, other sizes of GPU, each cluster, and then `preemptible` reversed."""
        hardware = list(self._on_hardware(self._shape.gpu_models)) if self._shape.gpu_milli else []
        hardware = sorted(hardware, key=lambda choice: not choice.as_asked)[:MAX_HARDWARE_CHOICES]
        # Where only a mix of models has enough nodes, no one model is an option.
        if not any(choice.as_asked for choice in hardware):
            hardware.insert(0, self.as_written)
        return [*hardware, *self._in_clusters(), *map(self._flipped, hardware if self._may_flip else ())]

    def shorter_limits(self, limit_s: float, least_s: float) -> Iterator[tuple[str, Choice]]:
        """The longest first."""
        for shorter_s in [each for each in _LIMITS_S if least_s <= each < limit_s][:_LIMITS_TRIED]:
            limit = format_duration(shorter_s)
            if choice := self._choice(f"limit-{limit}", {"time_limit": limit}):
                yield f"With {'an' if shorter_s == 8 * 3600 else 'a'} {span(shorter_s)} limit", choice

    def other_changes(self) -> Iterator[list[tuple[str, Choice]]]:
        """Lists of changes of one kind, each with the smallest change first."""
        spec, asked = self._submission.spec, self._submission.spec.resources
        if self._may_flip and not spec.preemptible:
            yield [("As a preemptible job", self._flipped(self.as_written))]
        if self._shape.gpu_models is not None:
            for choice in list(self._on_hardware(self._models - self._shape.gpu_models))[:MAX_HARDWARE_CHOICES]:
                if choice.shape.mig_profile == self._shape.mig_profile:
                    yield [(f"On {choice.label}", choice)]
        if spec.placement.choose == "cheapest":
            yield self._worded("In the cluster that is free first", "soonest", {"placement": {"choose": None}})
        if asked.nodes > 1 and spec.placement.within != "cluster":
            yield self._worded("With its nodes anywhere in the cluster", "anywhere", {"placement": {"within": None}})
        if asked.gpus and (asked.cpus or asked.memory):
            usual: Change = {"resources": {"cpus": None, "memory": None}}
            yield self._worded("With the usual CPUs and memory for its GPUs", "usual-share", usual)
        key, noun = ("nodes", "node") if asked.nodes > 1 else ("gpus", "GPU") if asked.gpus else ("cpus", "CPU")
        count = int(getattr(asked, key) or 0)
        yield [
            worded
            for fewer in sorted({count * 3 // 4, count // 2, count // 4} - {0}, reverse=True)
            if noun == "node" or fewer < 3 or fewer % 2 == 0
            for worded in self._worded(f"With {counted(fewer, noun)}", f"{fewer}-{key}", {"resources": {key: fewer}})
        ]

    def _on_hardware(self, models: frozenset[str] | None) -> Iterator[Choice]:
        shape = self._shape
        kinds = {(gpu.model, gpu.mig_profile): gpu.memory_mib or 0 for node in self._nodes for gpu in node.gpus}
        # No other size stands in for several GPUs, and none is smaller than the slice that was asked for.
        resizable = shape.nodes == 1 and shape.gpu_milli <= WHOLE
        slices = [mib for (_, profile), mib in kinds.items() if profile and profile == shape.mig_profile]
        for (model, profile), memory_mib in sorted(kinds.items(), key=lambda it: (bool(it[0][1]), it[0][0], it[1])):
            resources: Change = {"gpu_models": [model]}
            if profile != shape.mig_profile:
                if not resizable or memory_mib < min(slices, default=0):
                    continue
                resources |= {"mig": profile or None, "gpus": None if profile else 1}
            key = slugify(f"{model} {profile}".replace(".", "-").replace("+", "-"))
            choice = self._choice(key, {"resources": resources}) if models is None or model in models else None
            if choice and model in choice.models:
                as_asked = profile == shape.mig_profile and model in self.as_written.models
                yield replace(choice, label=_label(choice.shape, model), gpu_model=model, as_asked=as_asked)

    def _in_clusters(self) -> list[Choice]:
        if len(names := sorted({node.cluster for node in self._nodes})) < 2:
            return []
        choices = {name: self._choice(f"in-{name}", {"placement": {"clusters": [name]}}) for name in names}
        found = [
            replace(choice, label=f"{choice.label} in {name}", as_asked=True, cluster=name)
            for name, choice in choices.items()
            if choice
        ]
        return found[:MAX_CLUSTER_CHOICES] if len(found) > 1 else []

    def _flipped(self, choice: Choice) -> Choice:
        flip = {"preemptible": not self._submission.spec.preemptible}
        return replace(
            choice,
            key=f"{choice.key}-{'preemptible' if flip['preemptible'] else 'firm'}".removeprefix(f"{AS_WRITTEN}-"),
            change=apply_change(choice.change, flip),
            submission=with_change(choice.submission, flip),
            as_asked=False,
        )

    def _worded(self, text: str, key: str, change: Change) -> list[tuple[str, Choice]]:
        return [(text, choice)] if (choice := self._choice(key, change)) else []

    def _choice(self, key: str, change: Change) -> Choice | None:
        """None if the job's other keys rule the change out, or no node could run the result."""
        try:
            submission = with_change(self._submission, change)
        except Invalid:
            return None
        shape = shape_of(submission.needs, self._models)
        if change and shape == self._shape:
            models = self.as_written.models
        else:
            hosts = [node for node in self._nodes if _may_suit(shape, node) and fit.suits(shape, node)]
            if change and fit.why_never(shape, hosts):
                return None
            suitable = (gpu for node in hosts for gpu in fit.suitable_gpus(shape, node))
            models = frozenset(gpu.model for gpu in suitable) if shape.gpu_milli else frozenset()
        model = next(iter(models)) if len(models) == 1 else None
        return Choice(
            key, _label(shape, model or "Any GPU model"), change, submission, shape, models, not change, model
        )


def _may_suit(shape: Shape, node: Node) -> bool:
    """A quick first test."""
    return shape.gpu_models is None or any(gpu.model in shape.gpu_models for gpu in node.gpus)


def _label(shape: Shape, model: str) -> str:
    if not shape.gpu_milli:
        return "CPU only"
    return f"{model}, {shape.mig_profile} slice" if shape.mig_profile else model
