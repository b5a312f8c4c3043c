"""Sizes, durations and index ranges as people write them, and in their standard spelling.

Each parser raises ValueError with a message that gives the fix.
"""

import math
import re
from dataclasses import dataclass
from decimal import Decimal

from projects.errors import quoted

MAX_DURATION_S = 366 * 86_400
MAX_SIZE_MIB = 2**30
MAX_ARRAY_TASKS = 10_000

_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{1,20})?|\.[0-9]{1,20})"
_MIB_IN = {"k": Decimal(1) / 1024, "m": Decimal(1), "g": Decimal(1024), "t": Decimal(1024**2)}
_SECONDS_IN = {
    spelling: Decimal(seconds)
    for seconds, spellings in {
        "0.001": "ms",
        "1": "s sec secs second seconds",
        "60": "m min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
        "604800": "w week weeks",
    }.items()
    for spelling in spellings.split()
}


def parse_size_mib(value: object) -> int:
    """`G`, `GB` and `GiB` all mean GiB."""
    text = str(value).strip().lower()
    found = re.fullmatch(rf"({_NUMBER})\s*([kmgt])i?b?", text)
    if not found:
        fault = "has no unit" if re.fullmatch(_NUMBER, text) else "is not a size"
        raise ValueError(f"{quoted(value)} {fault}. Write it like 64GB or 512MB.")
    mib = math.ceil(Decimal(found[1]) * _MIB_IN[found[2]])
    if not 1 <= mib <= MAX_SIZE_MIB:
        raise ValueError(f"{quoted(value)} is out of range. Give a size from 1MB to 1024TB.")
    return mib


def format_size(mib: int) -> str:
    return f"{mib // 1024}GiB" if mib % 1024 == 0 else f"{mib}MiB"


def parse_duration_s(value: object) -> float:
    text = str(value).strip().lower()
    seconds = _clock_seconds(text) if ":" in text else _spelled_seconds(text)
    if seconds is None:
        fault = "has no unit" if re.fullmatch(_NUMBER, text) else "is not a duration"
        raise ValueError(f"{quoted(value)} {fault}. Write it like 90s, 90m, 1d12h or 06:00:00.")
    if seconds > MAX_DURATION_S:
        raise ValueError(f"{quoted(value)} is too long. The most is 366d.")
    return round(float(seconds), 3)


def parse_whole_seconds(text: str) -> int:
    """For a setting, where a bare 0 needs no unit."""
    return 0 if text.strip() == "0" else math.ceil(parse_duration_s(text))


def format_duration(seconds: float) -> str:
    milliseconds, parts = round(seconds * 1000), []
    for unit, size in (("d", 86_400_000), ("h", 3_600_000), ("m", 60_000)):
        count, milliseconds = divmod(milliseconds, size)
        if count:
            parts.append(f"{count}{unit}")
    if milliseconds or not parts:
        parts.append(f"{milliseconds / 1000:g}s")
    return "".join(parts)


def _clock_seconds(text: str) -> Decimal | None:
    # Two parts could be hours and minutes, or minutes and seconds, so only three are taken.
    found = re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,5}):([0-5]?[0-9]):([0-5]?[0-9])", text)
    if not found:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return Decimal(((days * 24 + hours) * 60 + minutes) * 60 + seconds)


def _spelled_seconds(text: str) -> Decimal | None:
    part = rf"({_NUMBER})\s*([a-z]+)\s*"
    if len(text) > 80 or not re.fullmatch(f"(?:{part})+", text):
        return None
    parts = re.findall(part, text)
    if any(unit not in _SECONDS_IN for _, unit in parts):
        return None
    return sum((Decimal(number) * _SECONDS_IN[unit] for number, unit in parts), Decimal(0))


@dataclass(frozen=True, slots=True)
class Array:
    text: str
    indexes: tuple[int, ...]
    max_parallel: int | None


def parse_array(value: object) -> Array:
    """`1-100`, `1,5,9`, `0-90:10` for a step, and `%10` at the end for at most ten at a time."""
    text = re.sub(r" ?([-,:%]) ?", r"\1", " ".join(str(value).split()))
    unreadable = ValueError(f"{quoted(value)} is not an array. Write it like 1-100, 1,5,9 or 1-100%10.")
    ranges, percent, parallel = text.partition("%")
    if percent and not re.fullmatch(r"[1-9][0-9]{0,5}", parallel):
        raise unreadable
    indexes: set[int] = set()
    count = 0
    for part in ranges.split(","):
        found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?", part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1)) if found else None
        if not span:
            raise unreadable
        if (count := count + len(span)) > MAX_ARRAY_TASKS:
            raise ValueError(f"An array has at most {MAX_ARRAY_TASKS:,} tasks. Split it into several jobs.")
        indexes.update(span)
    return Array(text, tuple(sorted(indexes)), int(parallel) if percent else None)


def parse_frames(value: object) -> Array:
    """As an array, and also `1..240`, as renderers write it."""
    try:
        return parse_array(str(value).replace("..", "-"))
    except ValueError:
        raise ValueError(
            f"{quoted(value)} is not a range of up to {MAX_ARRAY_TASKS:,} frames. Write it like 1-240 or 1-240:2."
        ) from None
