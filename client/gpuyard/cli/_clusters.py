"""Clusters, and jobs' moves between them. Values go to the server as typed."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from gpuyard import Cluster
from gpuyard._units import duration
from gpuyard.cli import _options
from gpuyard.cli._terminal import note, print_json, table

_THRESHOLDS = ["move_waiting_at", "migrate_at", "migrate_to_save"]


def _storages(context: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> list[str] | None:
    return [name for name in _options.names(typed) if name != "none"] if typed else None


def _percent(context: click.Context, option: click.Parameter, typed: str | None) -> str | None:
    """`off` is how `show` prints none."""
    return typed and ("none" if typed.strip().lower() == "off" else typed.strip().removesuffix("%"))


def _settings(command: Callable[..., None]) -> Callable[..., None]:
    share: dict[str, Any] = {"metavar": "PERCENT", "callback": _percent}
    options = [
        click.option("--description", metavar="TEXT", help="Every user can read it."),
        click.option(
            "--storage",
            "storages",
            metavar="NAME",
            multiple=True,
            callback=_storages,
            help="All nodes reach it; or none.",
        ),
        click.option("--overflow/--no-overflow", default=None, help="Only jobs that name it, need it or are moved."),
        click.option("--takes-moves/--takes-no-moves", default=None, help="Thresholds may move jobs to it."),
        click.option("--move-waiting-at", help="The load from which waiting jobs may move; or off.", **share),
        click.option("--move-waiting-after", "move_waiting_after_s", metavar="TIME", help="How long they wait first."),
        click.option("--migrate-at", help="The load from which running jobs migrate; or off.", **share),
        click.option("--migrate-to-save", help="The saving for which running jobs migrate; or off.", **share),
        click.option("--min-run", "min_run_s", metavar="TIME", help="No job migrates sooner after its start."),
        click.option("--cool-down", "cool_down_s", metavar="TIME", help="No job migrates sooner after its last move."),
        _options.json_option,
        _options.config_option,
    ]
    return _options.add_all(options, command)


@click.group(cls=_options.ShowsByDefault)
def clusters() -> None:
    """List the pool's clusters. Operators also keep them."""


@clusters.command("list")
@_options.json_option
@_options.config_option
def list_clusters(as_json: bool) -> None:
    """List the clusters, with their load."""
    found = _options.connect().clusters()
    if as_json:
        print_json([cluster.raw for cluster in found])
    else:
        _print_clusters(found)


@clusters.command("show")
@click.argument("name")
@_options.json_option
@_options.config_option
def show_cluster(name: str, as_json: bool) -> None:
    """Show a cluster and its policy."""
    _print_cluster(_options.connect().cluster(name), as_json)


@clusters.command("create")
@click.argument("name")
@_settings
def create_cluster(name: str, as_json: bool, **options: Any) -> None:
    """Create a cluster. `gpuyard clusters token` then lets nodes join it."""
    _print_cluster(_options.connect().create_cluster(name, **_options.changes(options, clearable=_THRESHOLDS)), as_json)


@clusters.command("set")
@click.argument("name")
@_settings
def set_cluster(name: str, as_json: bool, **options: Any) -> None:
    """Change a cluster. --storage replaces the earlier list."""
    given = _options.require_changes(_options.changes(options, clearable=_THRESHOLDS))
    _print_cluster(_options.connect().change_cluster(name, **given), as_json)


@clusters.command("delete")
@click.argument("name")
@_options.config_option
def delete_cluster(name: str) -> None:
    """Delete a cluster that has no agent."""
    _options.connect().delete_cluster(name)
    note(f"Deleted the cluster {name}.", "green")


@clusters.command("token")
@click.argument("name")
@click.option("--kubernetes", is_flag=True, help="For a Kubernetes agent, and not for a host.")
@_options.json_option
@_options.config_option
def create_token(name: str, kubernetes: bool, as_json: bool) -> None:
    """Print a command that joins a host, or Kubernetes, to a cluster. It works once."""
    enrolment = _options.connect().create_enrolment_token(name)
    if as_json:
        print_json(enrolment.raw)
        return
    where = "where a kubeconfig reaches Kubernetes" if kubernetes else "on the host"
    note(f"Run this {where}, by {enrolment.expires_at.astimezone():%Y-%m-%d %H:%M %Z}:")
    click.echo(enrolment.kubernetes_command if kubernetes else enrolment.command)


@clusters.command("moves")
@click.argument("name", required=False)
@click.option("--job", metavar="ID", type=_options.JobId(), help="Only this job's.")
@_options.json_option
@_options.config_option
def list_moves(name: str | None, job: int | None, as_json: bool) -> None:
    """List the latest moves of your projects' jobs, to or from any cluster or the one named."""
    found = _options.connect().moves(cluster=name, job=job)
    if as_json:
        print_json([each.raw for each in found])
        return
    table(
        ["WHEN", "JOB", "FROM", "TO", "STATE", "REASON"],
        [(f"{it.at.astimezone():%Y-%m-%d %H:%M}", it.job, it.source, it.target, it.state, it.reason) for it in found],
        empty="No job has moved.",
    )


@click.command()
@click.argument("job_id", metavar="JOB", type=_options.JobId())
@click.argument("cluster")
@click.option("--task", metavar="INDEX", type=click.IntRange(min=0), help="Which task of an array.")
@click.option("--reason", metavar="TEXT", default="", help="The job's owner is told it.")
@_options.json_option
@_options.config_option
def move(job_id: int, cluster: str, task: int | None, reason: str, as_json: bool) -> None:
    """Move a job to another cluster. For operators.

    A running job gets SIGTERM, and starts again there from its checkpoint, if it has one.
    """
    made = _options.connect().move(job_id, cluster, task=task, reason=reason)
    if as_json:
        print_json(made.raw)
    then = "is stopping, and its place is held in" if made.was_running else "now waits for"
    note(f"Job {job_id} {then} {made.target}.", "green")


def _print_clusters(found: Sequence[Cluster]) -> None:
    table(
        ["NAME", "KIND", "READY NODES", "FREE GPUS", "LOAD", "RUNNING", "DESCRIPTION"],
        [
            (
                it.name,
                ", ".join(it.kinds),
                f"{it.nodes_ready}/{it.nodes}",
                f"{it.gpus_free:g}/{it.gpus:g}",
                None if it.load is None else f"{it.load:.0%}",
                it.running,
                it.description,
            )
            for it in found
        ],
        empty="There is no cluster. An operator adds one with: gpuyard clusters create NAME",
    )


def _print_cluster(cluster: Cluster, as_json: bool) -> None:
    if as_json:
        print_json(cluster.raw)
        return
    _print_clusters([cluster])
    click.echo()
    thresholds = {name: "off" if (it := getattr(cluster, name)) is None else f"{it}%" for name in _THRESHOLDS}
    rows = [
        ("storage", ", ".join(cluster.storages)),
        ("overflow", "yes" if cluster.overflow else "no"),
        ("takes-moves", "yes" if cluster.takes_moves else "no"),
        ("move-waiting-at", thresholds["move_waiting_at"]),
        ("move-waiting-after", duration(cluster.move_waiting_after_s)),
        ("migrate-at", thresholds["migrate_at"]),
        ("migrate-to-save", thresholds["migrate_to_save"]),
        ("min-run", duration(cluster.min_run_s)),
        ("cool-down", duration(cluster.cool_down_s)),
    ]
    table(["SETTING", "VALUE"], rows)
    for problem in cluster.problems:
        note(f"{problem.cause} {problem.fix}", "yellow" if problem.warning else "red")
