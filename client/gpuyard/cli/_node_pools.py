"""Node pools. Values go to the server as typed."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from gpuyard import NodePool
from gpuyard._units import duration
from gpuyard.cli import _options
from gpuyard.cli._terminal import note, print_json, table

# Each option's key in the API, its kind of value, and its help.
_SETTINGS = {
    "mode": ("mode", "MODE", "off, recommend or automatic."),
    "gpus": ("gpus", "N", "Of each node."),
    "gpu-model": ("gpu_model", "NAME", "As the driver names it, or some of those words."),
    "gpu-memory": ("gpu_memory_gib", "GIB", "Of each GPU; or none."),
    "cuda": ("cuda_version", "VERSION", "The newest that the driver supports."),
    "cpus": ("cpus", "N", "Of each node."),
    "memory": ("memory_gib", "GIB", "Of each node."),
    "fabric": ("fabric", "NAME", "The fast network that its nodes share."),
    "storages": ("storages", "NAMES", "That its nodes reach, beside their cluster's; or none."),
    "hourly-cost": ("hourly_cost", "AMOUNT", "What the provider charges for one node."),
    "min": ("min_nodes", "N", "Nodes that it keeps even when they are idle."),
    "max": ("max_nodes", "N", "The most nodes."),
    "monthly-cap": ("monthly_cap", "AMOUNT", "On what its nodes cost; or none."),
    "cool-down": ("cooldown_s", "TIME", "Between one change of its size and the next."),
    "idle": ("idle_s", "TIME", "A node that is idle for this long is released."),
    "arrive-within": ("arrive_within_s", "TIME", "A node that takes longer is given up."),
    "waiting-jobs": ("waiting_jobs", "N", "Grow when so many wait that its nodes could run; or none."),
    "forecast-wait": ("forecast_wait_s", "TIME", "Or when one would wait this long; or none."),
    "utilisation": ("utilisation_percent", "PERCENT", "Or when so much of the cluster is held; or none."),
    "waiting-cost": ("waiting_cost", "AMOUNT", "Or when they would be billed this in an hour; or none."),
    "program": ("program", "NAME", "The provider: a file in the server's GPUYARD_PROVIDER_DIR."),
    "webhook": ("url", "URL", "Or a webhook."),
    "hosts": ("hosts", "NAMES", "The known hosts that it powers on and off."),
}
_LISTS = ("storages", "hosts")
_CLEARABLE = [key for key, _, help_text in _SETTINGS.values() if help_text.endswith("or none.") and key not in _LISTS]


def _settings(command: Callable[..., None]) -> Callable[..., None]:
    options = [click.option(f"--{name}", key, metavar=kind, help=text) for name, (key, kind, text) in _SETTINGS.items()]
    return _options.add_all([*options, _options.json_option, _options.config_option], command)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    given = _options.changes(options, clearable=_CLEARABLE)
    if given.get("utilisation_percent"):
        given["utilisation_percent"] = given["utilisation_percent"].strip().removesuffix("%")
    return given | {key: [it for it in _options.names([given[key]]) if it != "none"] for key in _LISTS if key in given}


@click.group(cls=_options.ShowsByDefault)
def pools() -> None:
    """Keep the node pools, which add nodes when jobs wait and release idle ones. For operators."""


@pools.command("list")
@_options.json_option
@_options.config_option
def list_pools(as_json: bool) -> None:
    """List the node pools."""
    found = _options.connect().node_pools()
    if as_json:
        print_json([pool.raw for pool in found])
    else:
        _print_pools(found)


@pools.command("show")
@click.argument("name")
@_options.json_option
@_options.config_option
def show_pool(name: str, as_json: bool) -> None:
    """Show a node pool and its settings."""
    _print_pool(_options.connect().node_pool(name), as_json)


@pools.command("create")
@click.argument("name")
@click.option("--cluster", metavar="NAME", help="[default: default]")
@click.option(
    "--joining",
    type=click.Choice(["enrol", "power", "label"]),
    help="How its nodes join.  [default: enrol, or label in Kubernetes]",
)
@_settings
def create_pool(name: str, as_json: bool, **options: Any) -> None:
    """Create a node pool. It only recommends, unless --mode says otherwise."""
    if missing := [f"--{it}" for it in ("cpus", "memory", "hourly-cost", "max") if options[_SETTINGS[it][0]] is None]:
        raise click.UsageError(f"A node pool needs {', '.join(missing)}.")
    _print_pool(_options.connect().create_node_pool(name, **_given(options)), as_json)


@pools.command("set")
@click.argument("name")
@_settings
def set_pool(name: str, as_json: bool, **options: Any) -> None:
    """Change a node pool. A list replaces the earlier one."""
    _print_pool(_options.connect().change_node_pool(name, **_options.require_changes(_given(options))), as_json)


@pools.command("delete")
@click.argument("name")
@_options.config_option
def delete_pool(name: str) -> None:
    """Delete a node pool that has no node to release."""
    _options.connect().delete_node_pool(name)
    note(f"Deleted the node pool {name}.", "green")


@pools.command("decisions")
@click.argument("name")
@click.option("--limit", type=click.IntRange(1, 1000), default=50, show_default=True, metavar="N")
@_options.json_option
@_options.config_option
def list_decisions(name: str, limit: int, as_json: bool) -> None:
    """List what a node pool has decided, and why, the latest first."""
    found = _options.connect().scaling_decisions(name, limit=limit)
    if as_json:
        print_json([each.raw for each in found])
        return
    rows = [
        (
            f"{it.at.astimezone():%Y-%m-%d %H:%M:%S}",
            "would " * it.recommended + it.step,
            it.nodes[0] if it.count == len(it.nodes) == 1 else it.count or None,
            it.reason,
        )
        for it in found
    ]
    table(["WHEN", "DECISION", "NODES", "REASON"], rows, empty="It has decided nothing yet.")


@pools.command("nodes")
@click.argument("name")
@click.option("--released", is_flag=True, help="Those that have gone.")
@_options.json_option
@_options.config_option
def list_nodes(name: str, released: bool, as_json: bool) -> None:
    """List a pool's nodes, with those that are on their way."""
    found = _options.connect().pool_nodes(name, released=released)
    if as_json:
        print_json([each.raw for each in found])
        return
    rows = [(it.id, it.name, it.stage, f"{it.asked_at.astimezone():%Y-%m-%d %H:%M}", it.fault) for it in found]
    table(["ID", "NAME", "STAGE", "ASKED FOR", "FAULT"], rows, empty="It has none.")


@pools.command("gone")
@click.argument("name")
@click.argument("node_id", metavar="ID", type=click.IntRange(1, 2**63 - 1))
@_options.config_option
def mark_gone(name: str, node_id: int) -> None:
    """Mark as gone a node that the provider fails to release. `gpuyard pools nodes` gives its id."""
    _options.connect().mark_pool_node_gone(name, node_id)
    note("It counts as released, and the provider is not asked again.", "green")


@pools.command("retry")
@click.argument("name")
@_options.config_option
def retry(name: str) -> None:
    """Try a failing provider again at once."""
    _options.connect().retry_node_pool(name)
    note("The provider is asked again in a moment, if a node is still wanted or due to go.", "green")


@pools.command("secret")
@click.argument("name")
@_options.config_option
def replace_secret(name: str) -> None:
    """Replace the secret of a pool's webhook, and print the new one."""
    click.echo(_options.connect().replace_node_pool_secret(name).secret)


def _print_pools(found: Sequence[NodePool]) -> None:
    table(
        ["NAME", "CLUSTER", "MODE", "NODES", "COMING", "LEAVING", "SPENT", "STATUS"],
        [
            (
                *(it.name, it.cluster, it.mode, f"{it.nodes_up}/{it.max_nodes}"),
                *(it.nodes_coming, it.nodes_draining + it.nodes_going, f"{it.spent:,.2f}", it.status),
            )
            for it in found
        ],
        empty="There is no node pool. Add one with: gpuyard pools create NAME",
    )
    for pool in found:
        for problem in pool.problems:
            note(f"{pool.name}: {problem.cause} {problem.fix}", "red")


def _print_pool(pool: NodePool, as_json: bool) -> None:
    if as_json:
        print_json(pool.raw)
        return
    _print_pools([pool])
    click.echo()
    rows = [(name, _worded(key, getattr(pool, key))) for name, (key, _, _) in _SETTINGS.items()]
    table(["SETTING", "VALUE"], [("joining", pool.joining), *(row for row in rows if row[1])])
    if pool.secret:
        note("Copy the webhook's secret now. It is not shown again:")
        click.echo(pool.secret)


def _worded(key: str, value: Any) -> str:
    if value is None:
        return ""
    return duration(value) if key.endswith("_s") else ", ".join(value) if key in _LISTS else str(value)
