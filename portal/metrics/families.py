"""Gauges that are read from the database at each scrape, so that every web process gives the same."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from prometheus_client.core import GaugeMetricFamily

MAX_NAMES = 100
# No slug or model can be written so.
OTHER, NONE = "(other)", "(none)"


def gauge(name: str, meaning: str, labels: str, values: Mapping[Any, float | Decimal]) -> GaugeMetricFamily:
    """`labels` are names with spaces between, and each key of `values` is a tuple of as many."""
    family = GaugeMetricFamily(f"gpuyard_{name}", meaning, labels=labels.split())
    for key, value in sorted(values.items()):
        family.add_metric([str(part).lower() if isinstance(part, bool) else str(part) for part in key], float(value))
    return family


class Names:
    """Bounds a label whose values people make up. Give them oldest first, so that a series keeps its name."""

    def __init__(self, names: Mapping[Any, str] | Iterable[tuple[Any, str]]) -> None:
        self._names = dict(list(dict(names).items())[:MAX_NAMES])

    def __getitem__(self, key: Any) -> str:
        return NONE if key is None else self._names.get(key, OTHER)

    @property
    def listed(self) -> list[str]:
        return list(self._names.values())
