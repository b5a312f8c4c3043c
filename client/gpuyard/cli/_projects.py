import click

from gpuyard.cli import _options
from gpuyard.cli._terminal import print_json, table


@click.command()
@_options.json_option
@_options.config_option
def projects(as_json: bool) -> None:
    """List your projects."""
    found = _options.connect().projects()
    if as_json:
        print_json([project.raw for project in found])
        return
    table(
        ["PROJECT", "NAME", "TEAM", "DEFAULT IMAGE"],
        [(project.slug, project.name, project.raw.get("team"), project.default_image) for project in found],
        empty="You are in no project yet. Ask a project's manager to add you.",
    )
