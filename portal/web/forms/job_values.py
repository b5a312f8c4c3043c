"""Between a job file's data and the form's fields. A field has the name of its key, whichever section holds that."""

import copy
import shlex
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from projects.errors import Invalid, quoted
from scheduler.jobs.spec import PlacementWishes, Resources, ServiceSpec

Value = str | bool
_SECTIONS: dict[str, type[BaseModel]] = {"resources": Resources, "placement": PlacementWishes, "service": ServiceSpec}
SECTION_OF = {key: section for section, model in _SECTIONS.items() for key in model.model_fields}
_PAIRS = {"env": ("=", "NAME=value"), "volumes": (":", "name:/path")}


def value_of(document: Mapping[str, Any], name: str) -> Value:
    """What the field shows for this job."""
    value = (document.get(SECTION_OF[name]) or {} if name in SECTION_OF else document).get(name)
    if value is None or isinstance(value, bool):
        return value or ""
    if isinstance(value, dict):
        return "\n".join(f"{key}{_PAIRS[name][0]}{text}" for key, text in value.items() if _fits_a_line(text))
    if isinstance(value, list):
        return shlex.join(value) if name == "command" else ", ".join(map(str, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def with_values(base: Mapping[str, Any], typed: Mapping[str, Value]) -> dict[str, Any]:
    """`base` with the edited fields. The rest stays exactly as it was, keys that no field shows included."""
    document = copy.deepcopy(dict(base))
    for name, value in typed.items():
        shown = value_of(base, name)
        if (value or "") == (shown.strip() if isinstance(shown, str) else shown):
            continue
        keys = document.setdefault(SECTION_OF[name], {}) if name in SECTION_OF else document
        given: Any = value
        if name in _PAIRS:
            unshown = {key: text for key, text in base.get(name, {}).items() if not _fits_a_line(text)}
            given = unshown | _pairs(name, str(value))
        keys.pop(name, None)
        keys |= {name: given} if given else {}
    return {key: value for key, value in document.items() if value != {}}


def field_of(path: str) -> str:
    """A refusal's path without its section."""
    section, _, inner = path.partition(".")
    return inner if inner and section in _SECTIONS else path


def _fits_a_line(text: str) -> bool:
    return text == text.strip() and not set(text) & set("\r\n")


def _pairs(name: str, text: str) -> dict[str, str]:
    pairs, (separator, example) = {}, _PAIRS[name]
    for line in filter(str.strip, text.split("\n")):
        key, found, value = (part.strip() for part in line.partition(separator))
        if not found:
            raise Invalid(f"{quoted(line)} has no {separator!r}. Write each line as {example}.", field=name)
        if key in pairs:
            raise Invalid(f"{quoted(key)} is given twice. Keep one of the two.", field=name)
        pairs[key] = value
    return pairs
