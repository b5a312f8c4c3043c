"""A job's needs as stored, and their shape in today's pool. Models stay patterns, so new hardware can match."""

import json
import math
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from billing.gpu_names import matches
from scheduler.core.types import WHOLE, Node, Shape
from scheduler.inventory.queries import parse_cuda, parse_driver
from scheduler.jobs.spec import JobSpec

# A card reports less than the name on its box: an "80GB" H100 has 81,559 MiB, and a "16GB" T4 15,360. The lowest
# known is about 92.5%, and the next size down (11GB against 12GB) is below 92%.
_BOX_TO_REPORTED = 0.92


def encode_needs(spec: JobSpec, storages: Iterable[str], volume_features: Collection[str] = ()) -> str:
    """Equal needs give equal text, so the tick builds each shape once."""
    resources = spec.resources
    needs = {
        "nodes": resources.nodes,
        "gpu_milli": WHOLE if resources.mig else round(resources.gpus * WHOLE),
        "mig_profile": resources.mig or "",
        "gpu_models": sorted(resources.gpu_models),
        "gpu_memory_mib": math.ceil((resources.gpu_memory or 0) * _BOX_TO_REPORTED),
        "cuda": resources.cuda,
        "cpu_milli": round(resources.cpus * WHOLE) if resources.cpus else None,
        "memory_mib": resources.memory,
        "simulated": spec.simulate is not None,
        "needs_container": (spec.command is None and (spec.scenario != "notebook" or spec.simulate is not None))
        or bool(spec.framework and resources.nodes > 1 and spec.simulate is None),
        "storages": sorted(set(storages)),
    }
    needs |= spec.placement.model_dump(exclude={"clusters", "choose"}) | {"driver": resources.driver}
    needs |= {"clusters": sorted(set(spec.placement.clusters))} if spec.placement.clusters else {}
    needs |= {"choose": spec.placement.choose} if spec.placement.choose != "soonest" else {}
    needs |= {"needs_door": True} if spec.served_port else {}
    needs |= {"volume_features": sorted(volume_features)} if volume_features and spec.simulate is None else {}
    return json.dumps(needs, sort_keys=True)


def models_in(pool: Iterable[Node]) -> frozenset[str]:
    return frozenset(gpu.model for node in pool for gpu in node.gpus)


def models_matching(patterns: Sequence[str], models: frozenset[str]) -> frozenset[str]:
    return frozenset(model for model in models if any(matches(pattern, model) for pattern in patterns))


@lru_cache(maxsize=8192)
def shape_of(needs: str, models: frozenset[str]) -> Shape:
    fields = json.loads(needs)
    patterns = fields["gpu_models"]
    fields["gpu_models"] = models_matching(patterns, models) if patterns else None
    fields["driver"] = parse_driver(fields.get("driver"))
    fields["cuda"] = parse_cuda(fields["cuda"])
    fields["storages"] = frozenset(fields["storages"])
    fields["volume_features"] = frozenset(fields.get("volume_features", ()))
    fields["clusters"] = frozenset(fields["clusters"]) if "clusters" in fields else None
    return Shape(**fields)
