from collections import Counter

import click

from gpuyard import Node
from gpuyard.cli import _options, _words
from gpuyard.cli._terminal import print_json, table


@click.command()
@_options.json_option
@_options.config_option
def nodes(as_json: bool) -> None:
    """List the pool's nodes, and what is free on them."""
    found = _options.connect().nodes()
    if as_json:
        print_json([node.raw for node in found])
        return
    several = len({node.cluster for node in found}) > 1
    table(
        ["NAME", "STATE", "RUNTIME", "GPUS", "FREE GPUS", "FREE CPUS", "FREE MEMORY"] + ["CLUSTER"] * several,
        [_row(node) + [node.cluster] * several for node in found],
        empty="No nodes yet. An operator adds them on the portal's Nodes page.",
    )


def _row(node: Node) -> list[object]:
    models = Counter(f"{gpu.model} {gpu.mig_profile or ''}".strip() for gpu in node.gpus)
    free_gpus = round(sum(1 - gpu.claimed for gpu in node.gpus if not (gpu.out_of_service or gpu.taken)), 3)
    return [
        node.name,
        _words.state(f"{node.state}, degraded" if node.degraded else node.state, simulated=node.simulated),
        node.runtime,
        ", ".join(f"{amount} x {model}" for model, amount in models.items()),
        f"{free_gpus:g}/{len(node.gpus)}" if node.gpus else None,
        f"{node.cpus_free:g}/{node.cpus:g}",
        f"{round(node.memory_mib_free / 1024, 1):g}/{round(node.memory_mib / 1024, 1):g} GiB",
    ]
