"""What a job file may say. Pages, the API and the client all have their jobs parsed here."""

import math
import posixpath
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, Self

from django.core.exceptions import ValidationError as DjangoValidationError
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails

from billing.gpu_names import words
from projects.errors import Invalid, quoted, suggest
from projects.models import image_rule
from projects.variables import variable_fault
from scheduler.jobs import units
from scheduler.jobs.dependencies import earlier_ids
from scheduler.jobs.frames import DEFAULT_RETRIES, tasks_for

# Linux refuses an argument or a variable of 128 KiB.
MAX_TEXT_BYTES = 100_000
MIN_MEMORY_MIB = 16
MAX_REPLICAS = 100
_USUAL_PORTS = {"inference": 8000, "notebook": 8888}
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/gpuyard")


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float):
        raise ValueError("This must be one value, not a list or a mapping. Put quotes around text that holds ': '.")
    text = str(value)
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("This holds NUL or a broken character. Remove it.")
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise ValueError(f"This is longer than {MAX_TEXT_BYTES:,} bytes. Put it in a file in the uploaded folder.")
    return text


def _line(value: object) -> str:
    text = _text(value).strip()
    if re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise ValueError("This must be one line, without control characters.")
    return text


def _word(value: object) -> str:
    return _line(value).lower()


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("This must be a number.")
    return value.strip() if isinstance(value, str) else value


def _listed(value: object) -> object:
    """A list may be written as one value, or as several with commas."""
    if isinstance(value, str):
        return [item for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, int) else value


def _command(value: object) -> str | list[str]:
    command = [_text("" if item is None else item) for item in value] if isinstance(value, list) else _text(value)
    if not command or not (command[0] if isinstance(command, list) else command).strip():
        raise ValueError("This is empty. Give a command, or leave the key out to run the image's own.")
    return command


def _image(name: str) -> str:
    try:
        image_rule(name)
    except DjangoValidationError:
        raise ValueError(image_rule.message) from None
    return name


def _variable(name: str) -> str:
    if fault := variable_fault(name):
        raise ValueError(fault)
    return name


def _mount_point(path: str) -> str:
    path = "/" + posixpath.normpath(path).lstrip("/") if path.startswith("/") else ""
    if path != path.rstrip():  # The space would be gone when the stored job is read again.
        raise ValueError("The folder's name ends with a space. Remove it.")
    if path in ("", "/") or any(f"{path}/".startswith(f"{folder}/") for folder in _SYSTEM_FOLDERS):
        raise ValueError(f"Give an absolute path such as /data, outside {', '.join(_SYSTEM_FOLDERS)}.")
    return path


def _gpu_count(gpus: float) -> float:
    if gpus > 1 and not gpus.is_integer():
        raise ValueError(f"{gpus:g} is neither a whole number of GPUs nor a share of one, such as 0.25.")
    if 0 < gpus < 0.001:
        raise ValueError("The smallest share of a GPU is 0.001.")
    return gpus


def _gpu_model(name: str) -> str:
    if not words(name):
        raise ValueError("Give a word of the model's name, such as A100.")
    return name


def _mig(profile: str) -> str:
    if not re.fullmatch(r"([0-9]c\.)?[0-9]g\.[0-9]{1,4}gb([+-][a-z.]{1,20})?", profile):
        raise ValueError(f"{quoted(profile)} is not a MIG profile. Write it like 1g.10gb.")
    return profile


def _cuda(version: str) -> str:
    if not (found := re.fullmatch(r"([0-9]{1,3})(?:\.([0-9]{1,3}))?(?:\.[0-9]+)?", version)):
        raise ValueError(f"{quoted(version)} is not a CUDA version. Write it like 12.4.")
    return f"{int(found[1])}.{int(found[2] or 0)}"


def _driver(version: str) -> str:
    if not re.fullmatch(r"[0-9]{3,4}(\.[0-9]{1,4}){0,2}", version):
        raise ValueError(f"{quoted(version)} is not a driver version. Write it like 550 or 550.54.15.")
    return version


def _memory(mib: int) -> int:
    if mib < MIN_MEMORY_MIB:
        raise ValueError(f"No container starts in less than {MIN_MEMORY_MIB}MB. Did you mean GB?")
    return mib


def _money(amount: Decimal) -> Decimal:
    """Ten decimals are kept. A shorter spelling stays as it was written."""
    kept = max(round(amount, 10), Decimal("1e-10"))
    return kept if len(str(amount)) > len(str(kept)) or kept != amount else amount


def _time_limit(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("A time limit must be above zero. Leave the key out for the queue's default.")
    return math.ceil(seconds)


class Replicas(NamedTuple):
    min: int
    max: int

    def __str__(self) -> str:
        return str(self.min) if self.min == self.max else f"{self.min}-{self.max}"


def _replicas(value: object) -> Replicas:
    text = f"{value.get('min', 1)}-{value.get('max', '')}" if isinstance(value, dict) else str(value)
    if not (found := re.fullmatch(r"\s*([0-9]{1,9})\s*(?:(?:-|\u2013|\.\.)\s*([0-9]{1,9})\s*)?", text)):
        raise ValueError(f"{quoted(value)} is not a number of replicas. Write it like 2, or 1-4 to scale with load.")
    replicas = Replicas(int(found[1]), int(found[2] or found[1]))
    if min(replicas) < 1 or max(replicas) > MAX_REPLICAS:
        raise ValueError(f"A service has from 1 to {MAX_REPLICAS} replicas.")
    if replicas.min > replicas.max:
        raise ValueError(f"The minimum is above the maximum. Write it as {replicas.max}-{replicas.min}.")
    return replicas


def _health_path(path: str) -> str:
    if not re.fullmatch(r"/[!-~]*", path):
        raise ValueError(f"{quoted(path)} is not a path. Write it like /health, with no host and no spaces.")
    return path


def _a_second_or_more(seconds: float) -> float:
    if seconds < 1:
        raise ValueError("This must be at least 1s.")
    return seconds


_AS_TEXT = WithJsonSchema({"type": "string"})
Text = Annotated[str, BeforeValidator(_text)]
Line = Annotated[str, Field(max_length=100), BeforeValidator(_line)]
LongLine = Annotated[str, Field(max_length=255), BeforeValidator(_line)]
Word = Annotated[str, Field(max_length=100), BeforeValidator(_word)]
Variable = Annotated[Line, AfterValidator(_variable)]
Number = BeforeValidator(_not_a_flag)
Size = Annotated[int, PlainValidator(units.parse_size_mib), PlainSerializer(units.format_size), _AS_TEXT]
Duration = Annotated[float, PlainValidator(units.parse_duration_s), PlainSerializer(units.format_duration), _AS_TEXT]
Array = Annotated[units.Array, PlainValidator(units.parse_array), PlainSerializer(lambda array: array.text), _AS_TEXT]
Frames = Annotated[units.Array, PlainValidator(units.parse_frames), PlainSerializer(lambda array: array.text), _AS_TEXT]
JobIds = Annotated[list[Annotated[int, Field(ge=1, lt=2**63), Number]], Field(max_length=100), BeforeValidator(_listed)]
Command = Annotated[str | list[str], PlainValidator(_command, json_schema_input_type=str | list[str])]
Scenario = Literal["batch", "training", "inference", "render", "notebook"]
Span = Annotated[Literal["rack", "fabric", "cluster"], BeforeValidator(_word)]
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
    gpus: Annotated[float, Field(ge=0, le=256), Number, AfterValidator(_gpu_count)] = 0
    mig: Annotated[Word, AfterValidator(_mig)] | None = None
    gpu_models: Annotated[
        list[Annotated[Line, AfterValidator(_gpu_model)]], Field(max_length=20), BeforeValidator(_listed)
    ] = []
    gpu_memory: Size | None = None
    cuda: Annotated[Line, AfterValidator(_cuda)] | None = None
    driver: Annotated[Line, AfterValidator(_driver)] | None = None
    cpus: Annotated[float, Field(ge=0.01, le=100_000), Number] | None = None
    memory: Annotated[Size, AfterValidator(_memory)] | None = None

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
    clusters: Annotated[list[Word], Field(max_length=50), BeforeValidator(_listed)] = []
    choose: Annotated[Literal["soonest", "cheapest"], BeforeValidator(_word)] = "soonest"


class ServiceSpec(_Section):
    """How an inference service is kept. `resources` are for each replica."""

    replicas: Annotated[Replicas, PlainValidator(_replicas), PlainSerializer(str, str), _AS_TEXT] = Replicas(1, 1)
    health: Annotated[LongLine, AfterValidator(_health_path)] | None = None
    start_within: Annotated[Duration, AfterValidator(_a_second_or_more)] = 600
    target_load: Annotated[float, Field(ge=0.1, le=100_000), Number] = 4
    scale_up_after: Duration = 15
    scale_down_after: Duration = 300
    drain: Duration = 60
    max_unavailable: Annotated[int, Field(ge=0, le=MAX_REPLICAS), Number] = 0


class JobSpec(_Section):
    """A job file. Only `command` or `image` is needed."""

    name: Line | None = None
    project: Word | None = None
    scenario: Annotated[Scenario, BeforeValidator(_word)] = "batch"
    framework: Annotated[Framework, BeforeValidator(_word)] | None = None
    image: Annotated[LongLine, AfterValidator(_image)] | None = None
    setup: Text = ""
    command: Command | None = None
    env: Annotated[
        dict[Variable, Annotated[Text, BeforeValidator(lambda value: "" if value is None else value)]],
        Field(max_length=500),
    ] = {}
    secrets: Annotated[list[Variable], Field(max_length=50), BeforeValidator(_listed)] = []
    volumes: Annotated[dict[Word, Annotated[LongLine, AfterValidator(_mount_point)]], Field(max_length=20)] = {}
    resources: Resources = Resources()
    placement: PlacementWishes = PlacementWishes()
    time_limit: Annotated[Duration, AfterValidator(_time_limit)] | None = None
    queue: Word | None = None
    preemptible: bool = False
    retries: Annotated[int, Field(ge=0, le=100), Number] = 0
    rerun: bool = True
    max_cost: Annotated[Decimal, Field(gt=0, le=10**12), Number, AfterValidator(_money)] | None = None
    array: Array | None = None
    frames: Frames | None = None
    frames_per_task: Annotated[int, Field(ge=1, le=1_000), Number] = 1
    after: JobIds = []
    after_failure: JobIds = []
    after_any: JobIds = []
    service: ServiceSpec | None = None
    port: Annotated[int, Field(ge=1, le=65_535), Number] | None = None
    idle_timeout: Annotated[Duration, AfterValidator(_a_second_or_more)] | None = None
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
