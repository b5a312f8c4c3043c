"""What a job file may say. Pages, the API and the client all have their jobs parsed here."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from projects.errors import Invalid, quoted, suggest
from scheduler.jobs import units
from scheduler.jobs.dependencies import earlier_ids
from scheduler.jobs.frames import DEFAULT_RETRIES, tasks_for
from scheduler.jobs.spec_values import (
    MAX_REPLICAS,
    Amount,
    AnyCase,
    Array,
    Command,
    CudaVersion,
    DriverVersion,
    Duration,
    Frames,
    GpuCount,
    GpuModel,
    HealthPath,
    Image,
    JobIds,
    Line,
    Listed,
    Memory,
    MigProfile,
    MountPoint,
    Number,
    ReplicaRange,
    Replicas,
    SecondOrMore,
    Size,
    Text,
    TimeLimit,
    Variable,
    Word,
)

_USUAL_PORTS = {"inference": 8000, "notebook": 8888}

Scenario = Literal["batch", "training", "inference", "render", "notebook"]
Span = Annotated[Literal["rack", "fabric", "cluster"], AnyCase]
Framework = Literal["pytorch", "deepspeed", "ray", "tensorflow", "mpi"]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}


class Resources(_Section):
    """All but `nodes` are per node."""

    nodes: Annotated[int, Field(ge=1, le=10_000), Number] = 1
    gpus: GpuCount = 0
    mig: MigProfile | None = None
    gpu_models: Annotated[list[GpuModel], Field(max_length=20), Listed] = []
    gpu_memory: Size | None = None
    cuda: CudaVersion | None = None
    driver: DriverVersion | None = None
    cpus: Annotated[float, Field(ge=0.01, le=100_000), Number] | None = None
    memory: Memory | None = None

    @model_validator(mode="after")
    def _gpu_keys_agree(self) -> Self:
        if self.mig and self.gpus:
            raise ValueError("Give either gpus or mig, not both.")
        if not (self.gpus or self.mig):
            for key in ("gpu_models", "gpu_memory", "cuda", "driver"):
                if getattr(self, key):
                    raise ValueError(f"{key} is set, but the job asks for no GPU. Add gpus: 1.")
        return self


class PlacementWishes(_Section):
    within: Span = "cluster"
    prefer: Span = "rack"
    spread: bool = False
    clusters: Annotated[list[Word], Field(max_length=50), Listed] = []
    choose: Annotated[Literal["soonest", "cheapest"], AnyCase] = "soonest"


class ServiceSpec(_Section):
    """How an inference service is kept. `resources` are for each replica."""

    replicas: ReplicaRange = Replicas(1, 1)
    health: HealthPath | None = None
    start_within: SecondOrMore = 600
    target_load: Annotated[float, Field(ge=0.1, le=100_000), Number] = 4
    scale_up_after: Duration = 15
    scale_down_after: Duration = 300
    drain: Duration = 60
    max_unavailable: Annotated[int, Field(ge=0, le=MAX_REPLICAS), Number] = 0


class JobSpec(_Section):
    """A job file. Only `command` or `image` is needed."""

    name: Line | None = None
    project: Word | None = None
    scenario: Annotated[Scenario, AnyCase] = "batch"
    framework: Annotated[Framework, AnyCase] | None = None
    image: Image | None = None
    setup: Text = ""
    command: Command | None = None
    env: Annotated[
        dict[Variable, Annotated[Text, BeforeValidator(lambda value: "" if value is None else value)]],
        Field(max_length=500),
    ] = {}
    secrets: Annotated[list[Variable], Field(max_length=50), Listed] = []
    volumes: Annotated[dict[Word, MountPoint], Field(max_length=20)] = {}
    resources: Resources = Resources()
    placement: PlacementWishes = PlacementWishes()
    time_limit: TimeLimit | None = None
    queue: Word | None = None
    preemptible: bool = False
    retries: Annotated[int, Field(ge=0, le=100), Number] = 0
    rerun: bool = True
    max_cost: Amount | None = None
    array: Array | None = None
    frames: Frames | None = None
    frames_per_task: Annotated[int, Field(ge=1, le=1_000), Number] = 1
    after: JobIds = []
    after_failure: JobIds = []
    after_any: JobIds = []
    service: ServiceSpec | None = None
    port: Annotated[int, Field(ge=1, le=65_535), Number] | None = None
    idle_timeout: SecondOrMore | None = None
    simulate: Duration | None = None

    @model_validator(mode="before")
    @classmethod
    def _service_implies_inference(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("service") is not None and given.get("scenario") is None:
            return given | {"scenario": "inference"}
        return given

    @property
    def serves(self) -> bool:
        """A simulated service is a plain job, since it has nothing to serve."""
        return self.scenario == "inference" and self.simulate is None

    @property
    def served_port(self) -> int | None:
        return self.port or _USUAL_PORTS.get(self.scenario) if self.simulate is None else None

    @property
    def service_or_default(self) -> ServiceSpec:
        return self.service or ServiceSpec()

    def standard(self) -> dict[str, Any]:
        """The job in its standard spelling, which parses to the same job."""
        keys = self.model_dump(mode="json", exclude_defaults=True, exclude={"array"} if self.frames else None)
        return keys | {"scenario": self.scenario, "retries": self.retries} if self.frames else keys


def parse_spec(document: Any) -> JobSpec:
    if not isinstance(document, dict):
        raise Invalid("A job is a mapping of keys to values, such as `command: python train.py`.")
    try:
        spec = JobSpec.model_validate(document)
    except ValidationError as error:
        raise Invalid.of(map(_explain, error.errors()[:10])) from None
    if faults := list(_faults_between_keys(spec)):
        raise Invalid.of(faults)
    return _as_render(spec, spec.frames) if spec.frames else spec


def _as_render(spec: JobSpec, all_frames: units.Array) -> JobSpec:
    defaults = {"scenario": "render", "retries": DEFAULT_RETRIES if spec.rerun else 0}
    unset = {key: value for key, value in defaults.items() if key not in spec.model_fields_set}
    return spec.model_copy(update=unset | {"array": tasks_for(all_frames, spec.frames_per_task)})


def _faults_between_keys(spec: JobSpec) -> Iterator[tuple[str, str]]:
    if spec.frames and spec.array:
        yield "frames", "Give either frames or array, not both."
    if spec.frames_per_task > 1 and not spec.frames:
        yield "frames_per_task", "This needs frames, such as frames: 1-240."
    elif spec.frames_per_task > 1 and set(re.findall(r"GPUYARD_\w*FRAME\w*", str(spec.command))) == {"GPUYARD_FRAME"}:
        yield "command", "This would render only each task's first frame. Use GPUYARD_FRAMES or GPUYARD_LAST_FRAME."
    keys_of: dict[int, str] = {}
    for key, job_id in earlier_ids(dict(spec)):
        if keys_of.setdefault(job_id, key) != key:
            yield key, f"Job {job_id} is also in {keys_of[job_id]}. Keep one of the two."
    if spec.service and spec.scenario != "inference":
        yield "service", f"A {spec.scenario} job is not a service. Say scenario: inference, or leave this out."
    if spec.serves and spec.array:
        yield "array", "A service has replicas instead. Give their number in service.replicas."
    if spec.serves and (spec.retries or not spec.rerun):
        yield "retries" if spec.retries else "rerun", "A service's replicas are always restarted. Leave this out."
    if spec.idle_timeout and spec.scenario != "notebook":
        yield "idle_timeout", "Only a notebook is stopped for being idle. Say scenario: notebook, or leave this out."
    if spec.served_port and not spec.serves and (spec.array or spec.frames):
        yield "frames" if spec.frames else "array", "A job that has a port or is a notebook has one task."
    if spec.served_port and spec.scenario == "notebook" and (spec.resources.nodes > 1 or spec.framework):
        yield "scenario", "A notebook runs on one node, with no framework. Start distributed work as a job of its own."
    if spec.command is None and spec.image is None and spec.simulate is None and spec.scenario != "notebook":
        yield "command", "Give a command to run, or an image that has its own."
    if len(set(spec.volumes.values())) < len(spec.volumes):
        yield "volumes", "Two volumes have the same path. Give each its own."
    if not spec.rerun and (spec.retries or spec.preemptible):
        yield "rerun", f"A job that is never rerun cannot {'have retries' if spec.retries else 'be preemptible'}."
    for name in sorted(spec.env.keys() & set(spec.secrets)):
        yield f"env.{name}", "This is also one of the job's secrets. Keep one of the two."


_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "decimal": "an amount such as 12.50",
    "finite": "a number",
    "bool": "true or false",
    "list": "a list, such as [a, b]",
    "dict": "a mapping, such as {name: value}",
    "model": "a mapping, such as {gpus: 1}",
}


def _explain(error: ErrorDetails) -> tuple[str, str]:
    path = [str(part) for part in error["loc"] if part != "[key]"]
    field = ".".join(part if part.isprintable() and len(part) <= 60 else quoted(part) for part in path)
    if error["type"] == "extra_forbidden":
        return field, _unknown_key(path[-1], section=path[0] if len(path) > 1 else "")
    if error["type"] == "value_error":
        return field, str(error["ctx"]["error"])
    if expected := _EXPECTED.get(error["type"].split("_")[0]):
        return field, f"{quoted(error['input'])} is not {expected}."
    return field, error["msg"].replace("Input should", f"{quoted(error['input'])} should") + "."


def _unknown_key(key: str, *, section: str) -> str:
    sections: dict[str, type[_Section]] = {"": JobSpec, "resources": Resources, "placement": PlacementWishes}
    sections["service"] = ServiceSpec
    for name, model in sections.items():
        for known in {key, f"{key}s"} & model.model_fields.keys() if name != section else ():
            return f"This goes under {name}, as {name}.{known}." if name else "This key goes at the top level."
    return f"Unknown key. {suggest(key, sections[section].model_fields)}"
