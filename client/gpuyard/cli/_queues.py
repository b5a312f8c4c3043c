"""Queues, and the scheduling policy. Values go to the server as typed."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from gpuyard import Policy, Queue
from gpuyard._units import duration
from gpuyard.cli import _options
from gpuyard.cli._terminal import note, print_json, table


def _slugs(context: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> list[str] | None:
    return _options.names(typed) if typed else None


def _queue_options(command: Callable[..., None]) -> Callable[..., None]:
    owners: dict[str, Any] = {"metavar": "SLUG", "multiple": True, "callback": _slugs}
    options = [
        click.option("--priority", metavar="N", help="Jobs of a higher priority go first."),
        click.option("--service-priority", metavar="N", help="Added to the priority for inference services."),
        click.option("--time-limit", "default_time_limit_s", metavar="TIME", help="For jobs that give none."),
        click.option("--max-time-limit", "max_time_limit_s", metavar="TIME", help="The longest allowed, or none."),
        click.option("--default/--no-default", "is_default", default=None, help="Jobs that name no queue go here."),
        click.option("--preemptible/--no-preemptible", default=None, help="All its jobs are preemptible."),
        click.option("--team", "teams", help="The teams that may use it.", **owners),
        click.option("--project", "projects", help="The projects that may use it.", **owners),
        _options.json_option,
        _options.config_option,
    ]
    return _options.add_all(options, command)


@click.group(cls=_options.ShowsByDefault)
def queues() -> None:
    """List the queues that you may use. Operators also keep them."""


@queues.command("list")
@_options.json_option
@_options.config_option
def list_queues(as_json: bool) -> None:
    """List the queues, the highest priority first."""
    found = _options.connect().queues()
    if as_json:
        print_json([queue.raw for queue in found])
    else:
        _print_queues(found)


@queues.command("create")
@click.argument("name")
@_queue_options
def create_queue(name: str, as_json: bool, **options: Any) -> None:
    """Create a queue. With no team and no project, everyone may use it."""
    queue = _options.connect().create_queue(name, **_options.changes(options, clearable=["max_time_limit_s"]))
    _print_queue(queue, as_json)


@queues.command("set")
@click.argument("name")
@click.option("--everyone", is_flag=True, help="Open it to all teams and projects.")
@_queue_options
def set_queue(name: str, everyone: bool, as_json: bool, **options: Any) -> None:
    """Change a queue. --team and --project each replace the earlier list."""
    given = _options.changes(options, clearable=["max_time_limit_s"])
    if everyone and given.keys() & {"teams", "projects"}:
        raise click.UsageError("Give --everyone, or teams and projects, not both.")
    given = _options.require_changes(given | ({"teams": [], "projects": []} if everyone else {}))
    _print_queue(_options.connect().change_queue(name, **given), as_json)


@queues.command("delete")
@click.argument("name")
@_options.config_option
def delete_queue(name: str) -> None:
    """Delete a queue that has never had a job."""
    _options.connect().delete_queue(name)
    note(f"Deleted the queue {name}.", "green")


@click.group(cls=_options.ShowsByDefault)
def policy() -> None:
    """Show the scheduling policy. Operators also set it."""


@policy.command("show")
@_options.json_option
@_options.config_option
def show_policy(as_json: bool) -> None:
    """Show the policy."""
    _print_policy(_options.connect().policy(), as_json)


@policy.command("set")
@click.option("--share-gpus/--no-share-gpus", default=None, help="Jobs of one project may share a GPU, unfenced.")
@click.option("--preemption/--no-preemption", default=None, help="Preemptible jobs make way for others.")
@click.option("--min-run", "min_run_s", metavar="TIME", help="No job is preempted sooner after its start.")
@click.option("--reserve-after", "reserve_after_s", metavar="TIME", help="The oldest job then gets a firm start.")
@click.option("--usage-half-life", "usage_half_life_s", metavar="TIME", help="Usage this old counts half.")
@click.option("--max-reservation", "max_reservation_s", metavar="TIME", help="For managers; 0 leaves it to operators.")
@_options.json_option
@_options.config_option
def set_policy(as_json: bool, **options: Any) -> None:
    """Change the policy."""
    given = _options.require_changes(_options.changes(options))
    _print_policy(_options.connect().change_policy(**given), as_json)


def _print_queue(queue: Queue, as_json: bool) -> None:
    if as_json:
        print_json(queue.raw)
    else:
        _print_queues([queue])


def _print_queues(found: Sequence[Queue]) -> None:
    table(
        ["NAME", "PRIORITY", "TIME LIMIT", "LONGEST", "PREEMPTIBLE", "OPEN TO"],
        [_row(queue) for queue in found],
        empty="No queue is open to you. Ask an operator.",
    )


def _row(queue: Queue) -> list[object]:
    owners = [*(f"team {team}" for team in queue.teams or ()), *(queue.projects or ())]
    return [
        f"{queue.name} (default)" if queue.is_default else queue.name,
        queue.priority,
        duration(queue.default_time_limit_s),
        duration(queue.max_time_limit_s) if queue.max_time_limit_s else None,
        _yes_or_no(queue.preemptible),
        ", ".join(owners) or ("some projects" if queue.restricted else "everyone"),
    ]


def _print_policy(chosen: Policy, as_json: bool) -> None:
    if as_json:
        print_json(chosen.raw)
        return
    rows = [
        ("share-gpus", _yes_or_no(chosen.share_gpus)),
        ("preemption", _yes_or_no(chosen.preemption)),
        ("min-run", duration(chosen.min_run_s)),
        ("reserve-after", duration(chosen.reserve_after_s)),
        ("usage-half-life", duration(chosen.usage_half_life_s)),
        ("max-reservation", duration(chosen.max_reservation_s)),
    ]
    table(["SETTING", "VALUE"], rows)


def _yes_or_no(flag: bool) -> str:
    return "yes" if flag else "no"
