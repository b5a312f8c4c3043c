"""The retention settings. docs/retention.md describes them."""

import re
from collections.abc import Mapping

from django.core.exceptions import ImproperlyConfigured

# By part. Forecasts look back 14 days, and the hours won back from idle jobs are shown for 30.
VARIABLES = {
    "log": "GPUYARD_KEEP_LOGS_DAYS",
    "outputs": "GPUYARD_KEEP_OUTPUTS_DAYS",
    "upload": "GPUYARD_KEEP_UPLOADS_DAYS",
    "job": "GPUYARD_KEEP_JOBS_DAYS",
}
_LEAST_FOR_JOBS, _LEAST_FOR_TELEMETRY, _MOST = 30, 5, 36_500


def days_by_part(environment: Mapping[str, str]) -> dict[str, int]:
    """0 is for ever."""
    return {
        part: _days(name, environment.get(name, ""), least=_LEAST_FOR_JOBS if part == "job" else 1, endless=True)
        for part, name in VARIABLES.items()
    }


def telemetry_days(environment: Mapping[str, str]) -> int:
    name = "GPUYARD_KEEP_TELEMETRY_DAYS"
    return _days(name, environment.get(name, "").strip() or "35", least=_LEAST_FOR_TELEMETRY, endless=False)


def _days(name: str, text: str, *, least: int, endless: bool) -> int:
    found = re.fullmatch(r"([0-9]{1,9}) ?(?:d|days?)?", text.strip().lower() or "0")
    if found and (least <= int(found[1]) <= _MOST or (endless and int(found[1]) == 0)):
        return int(found[1])
    for_ever = ", or 0 for ever" if endless else ""
    raise ImproperlyConfigured(f"{name} is a number of days from {least} to {_MOST}{for_ever}, and not {text[:60]!r}.")
