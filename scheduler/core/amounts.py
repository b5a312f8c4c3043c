"""Amounts of each resource, as quotas and fair share count them, and as messages name them."""

from functools import cache
from typing import NamedTuple

from billing.gpu_names import slice_of_gpu
from scheduler.core.types import WHOLE, Resource

_SMALLEST_SLICE = 1 / 7


class Load(NamedTuple):
    """All that one job holds."""

    gpus: tuple[tuple[str | None, int], ...]  # by model; None counts as every model
    mig_profile: str
    cpu_milli: int
    memory_mib: int

    def of(self, resource: Resource) -> int:
        if resource.kind != "gpus":
            return {"cpus": self.cpu_milli, "memory": self.memory_mib, "jobs": 1}[resource.kind]
        return sum(milli for model, milli in self.gpus if counts_as(resource, model, self.mig_profile))


class Tally:
    """A sum of loads."""

    def __init__(self) -> None:
        self._gpus: dict[tuple[str | None, str], int] = {}
        self._cpu_milli = self._memory_mib = self._jobs = 0

    def add(self, load: Load, sign: int) -> None:
        for model, milli in load.gpus:
            key = model, load.mig_profile
            self._gpus[key] = self._gpus.get(key, 0) + sign * milli
        self._cpu_milli += sign * load.cpu_milli
        self._memory_mib += sign * load.memory_mib
        self._jobs += sign

    def of(self, resource: Resource) -> int:
        if resource.kind != "gpus":
            return {"cpus": self._cpu_milli, "memory": self._memory_mib, "jobs": self._jobs}[resource.kind]
        return sum(milli for (model, profile), milli in self._gpus.items() if counts_as(resource, model, profile))


def counts_as(resource: Resource, model: str | None, mig_profile: str) -> bool:
    # A vanished GPU counts against every model's quota, so that losing it frees none.
    return mig_profile == resource.mig_profile and (
        resource.models is None or model is None or model in resource.models
    )


@cache
def gpu_fraction(mig_profile: str) -> float:
    """How much of a GPU one device is: 3/7 for `3g.40gb`."""
    return float(slice_of_gpu(mig_profile) or _SMALLEST_SLICE) if mig_profile else 1.0


def number(resource: Resource, amount: float) -> str:
    if resource.kind == "memory":
        return f"{round(amount / 1024, 1):,.10g} GiB"
    return f"{amount if resource.kind == 'jobs' else amount / WHOLE:,.10g}"


def quantity(resource: Resource, amount: float) -> str:
    """Such as "8 H100 GPUs", "1 CPU" or "64 GiB of memory"."""
    figure = number(resource, amount)
    if resource.kind == "memory":
        return f"{figure} of memory"
    noun = {"gpus": "GPU", "cpus": "CPU", "jobs": "running job"}[resource.kind]
    if resource.mig_profile:
        noun = f"{resource.mig_profile} MIG slice"
    models = resource.label or " or ".join(sorted(resource.models or ()))
    return " ".join(filter(None, (figure, models, noun if figure == "1" else f"{noun}s")))
