"""Refuses what no node could run, even if the pool were idle."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from projects.errors import quoted
from scheduler.core.fit import why_never
from scheduler.core.types import Node, Shape
from scheduler.errors import NeverFits
from scheduler.inventory.per_pool import once_per_pool
from scheduler.jobs.needs import models_in, models_matching, shape_of
from scheduler.jobs.spec import JobSpec


def require_possible(spec: JobSpec, needs: str, pool: Sequence[Node], *, what: str = "run this job") -> None:
    models = _models_by_simulated(pool)[spec.simulate is not None]
    patterns = spec.resources.gpu_models
    if patterns and models and not models_matching(patterns, models):
        raise NeverFits(
            f"No node has {' or '.join(map(quoted, patterns))}. The pool has {', '.join(sorted(models))}.",
            field="resources.gpu_models",
        )
    if why := _why_never_in(pool)(shape_of(needs, models)):
        raise NeverFits(f"No node could ever {what}: {why}.", field="resources")


@once_per_pool
def _models_by_simulated(pool: Sequence[Node]) -> dict[bool, frozenset[str]]:
    return {simulated: models_in(node for node in pool if node.simulated == simulated) for simulated in (False, True)}


@once_per_pool
def _why_never_in(pool: Sequence[Node]) -> Callable[[Shape], str | None]:
    return lru_cache(maxsize=1000)(partial(why_never, nodes=pool))
