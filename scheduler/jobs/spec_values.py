"""The kinds of value in a job file: how each may be written, and what is said when it is wrong."""

import math
import posixpath
import re
from decimal import Decimal
from typing import Annotated, NamedTuple

from django.core.exceptions import ValidationError as DjangoValidationError
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
)

from billing.gpu_names import words
from projects.errors import quoted
from projects.models import image_rule
from projects.variables import variable_fault
from scheduler.jobs import units

# Linux refuses an argument or a variable of 128 KiB.
MAX_TEXT_BYTES = 100_000
MIN_MEMORY_MIB = 16
MAX_REPLICAS = 100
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
GpuCount = Annotated[float, Field(ge=0, le=256), Number, AfterValidator(_gpu_count)]
MigProfile = Annotated[Word, AfterValidator(_mig)]
GpuModel = Annotated[Line, AfterValidator(_gpu_model)]
CudaVersion = Annotated[Line, AfterValidator(_cuda)]
DriverVersion = Annotated[Line, AfterValidator(_driver)]
Memory = Annotated[Size, AfterValidator(_memory)]
ReplicaRange = Annotated[Replicas, PlainValidator(_replicas), PlainSerializer(str, str), _AS_TEXT]
HealthPath = Annotated[LongLine, AfterValidator(_health_path)]
SecondOrMore = Annotated[Duration, AfterValidator(_a_second_or_more)]
Image = Annotated[LongLine, AfterValidator(_image)]
MountPoint = Annotated[LongLine, AfterValidator(_mount_point)]
TimeLimit = Annotated[Duration, AfterValidator(_time_limit)]
Amount = Annotated[Decimal, Field(gt=0, le=10**12), Number, AfterValidator(_money)]
Listed = BeforeValidator(_listed)
AnyCase = BeforeValidator(_word)
