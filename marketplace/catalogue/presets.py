"""A preset is written for any pool. These make it suit the one at hand, so that its form can be sent as it opens."""

from typing import Any

from marketplace.catalogue.models import Preset, Scenario
from scheduler.core.fit import software_suits
from scheduler.core.types import Shape
from scheduler.inventory.queries import load_pool


def presets_on_offer(scenario: Scenario, *, simulated: bool) -> list[Preset]:
    """Those that simulate are offered only where the pool has simulated nodes."""
    return [preset for preset in scenario.presets.all() if simulated or "simulate" not in preset.document()]


def fitted_to_pool(document: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The job with no more GPUs and nodes than the pool has, and a sentence for each change."""
    resources, notes = dict(document.get("resources", {})), []
    simulated, gpus = "simulate" in document, resources.get("gpus", 0)
    nodes = [node for node in load_pool() if node.simulated == simulated]
    if not nodes:
        return document, notes
    whole = {node.name: sum(not gpu.mig_profile for gpu in node.gpus) for node in nodes}
    most = max(whole.values())
    # A preset that says which GPUs it needs would not work without them.
    is_particular = bool(resources.keys() & {"gpu_models", "gpu_memory", "cuda", "driver"})
    if gpus > most and (most or not is_particular):
        gpus = resources["gpus"] = most
        notes.append(f"No node has more GPUs than {most}." if most else "The pool has no GPUs, so this is set to CPUs.")
    joined = Shape(simulated=simulated, needs_container="framework" in document and not simulated)
    able = max(1, sum(whole[node.name] >= gpus and software_suits(joined, node) for node in nodes))
    if resources.get("nodes", 1) > able:
        resources["nodes"] = able
        notes.append(f"It is set to {'one node' if able == 1 else f'{able} nodes'}, as no more could run it together.")
    return (document | {"resources": resources} if notes else document), notes
