from typing import Any

import click

from gpuyard import DataSet
from gpuyard.cli import _options
from gpuyard.cli._terminal import note, print_json, table
from gpuyard.cli._volume_files import add_file_commands

_AUDIENCE = [
    click.option("--description", metavar="TEXT"),
    click.option("--everyone/--no-everyone", default=None, help="Publish it to every project."),
    click.option("--team", "teams", metavar="SLUG", multiple=True, help="Publish it to this team's projects."),
    click.option("--project", "projects", metavar="SLUG", multiple=True, help="Publish it to this project."),
    _options.json_option,
    _options.config_option,
]


@click.group()
def datasets() -> None:
    """Read the data sets that operators publish. Jobs mount them as volumes, read-only."""


@datasets.command("list")
@_options.json_option
@_options.config_option
def list_data_sets(as_json: bool) -> None:
    """List those that you can mount."""
    found = _options.connect().data_sets()
    if as_json:
        print_json([data_set.raw for data_set in found])
        return
    rows = [(it.name, it.storage, _audience(it), it.description) for it in found]
    table(["NAME", "STORAGE", "FOR", "ABOUT"], rows, empty="No data sets yet. An operator can publish one.")


@datasets.command()
@click.argument("name")
@click.option("--storage", metavar="NAME", help="Where it lives, if the pool has several places.")
@click.option("--path", metavar="FOLDER", help="A folder below the storage. Without it, fill it with `datasets put`.")
@lambda command: _options.add_all(_AUDIENCE, command)
def publish(name: str, as_json: bool, **options: Any) -> None:
    """Publish a data set (operators)."""
    _report(_options.connect().publish_data_set(name, **_given(options)), as_json)


@datasets.command()
@click.argument("name")
@lambda command: _options.add_all(_AUDIENCE, command)
def change(name: str, as_json: bool, **options: Any) -> None:
    """Change who has one (operators). A list that is given replaces the old, and --team '' empties it."""
    _report(_options.connect().change_data_set(name, **_options.require_changes(_given(options))), as_json)


@datasets.command()
@click.argument("name")
@_options.config_option
def withdraw(name: str) -> None:
    """Stop publishing one (operators). Its files stay on the storage."""
    _options.connect().withdraw_data_set(name)
    note(f"Withdrew {name}.", "green")


add_file_commands(datasets, lambda name: _options.connect().data_set_files(name))


def _given(options: dict[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in options.items() if value not in (None, ())}
    return {key: _options.names(value) if isinstance(value, tuple) else value for key, value in given.items()}


def _audience(data_set: DataSet) -> str:
    return "everyone" if data_set.everyone else ", ".join([*data_set.teams, *data_set.projects])


def _report(data_set: DataSet, as_json: bool) -> None:
    if as_json:
        print_json(data_set.raw)
    note(f"{data_set.name} is published to {_audience(data_set) or 'nobody yet'}.", "green")
