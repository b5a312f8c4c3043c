import click

from gpuyard import EgressPolicy, Isolation
from gpuyard.cli import _options
from gpuyard.cli._terminal import print_json, table

MODES = click.Choice(["open", "allow-list", "none"], case_sensitive=False)


@click.command()
@click.argument("mode", type=MODES, required=False)
@click.argument("destinations", nargs=-1)
@_options.project_option
@_options.json_option
@_options.config_option
def egress(mode: str | None, destinations: tuple[str, ...], project: str | None, as_json: bool) -> None:
    """Show or set what a project's jobs may connect to.

    A change reaches running jobs too. For example: gpuyard egress allow-list pypi.org:443 10.2.0.0/16
    """
    client = _options.connect()
    if mode is None:
        _show_policy(client.egress(project=project), as_json)
    else:
        _show_policy(client.set_egress(mode, _entries(",".join(destinations)), project=project), as_json)


@click.command()
@click.option("--floor", "floor_mode", type=MODES, help="No project reaches more than this.")
@click.option("--floor-allow", metavar="LIST", help="The floor's destinations, such as pypi.org:443,10.2.0.0/16.")
@click.option("--closed", metavar="LIST", help="What no job may reach, besides the pool's hosts.")
@click.option("--opened", metavar="LIST", help="Exceptions from what is closed. localhost is each job's own host.")
@click.option("--registries", metavar="LIST", help="The only ones that images may come from.")
@_options.json_option
@_options.config_option
def isolation(floor_mode: str | None, as_json: bool, **lists: str | None) -> None:
    """Show or change the pool's network rules and registries.

    A LIST has commas between its entries, and replaces the one before. '' empties it.
    """
    client = _options.connect()
    changes: dict[str, object] = {name: _entries(text) for name, text in lists.items() if text is not None}
    changes |= {"floor_mode": floor_mode} if floor_mode else {}
    _show_isolation(client.change_isolation(**changes) if changes else client.isolation(), as_json)


def _entries(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _show_policy(policy: EgressPolicy, as_json: bool) -> None:
    if as_json:
        print_json(policy.raw)
        return
    rows = [
        ["project", policy.mode, ", ".join(policy.allow)],
        ["pool", policy.floor_mode, ", ".join(policy.floor_allow)],
    ]
    table(["SET BY", "EGRESS", "DESTINATIONS"], rows)


def _show_isolation(rules: Isolation, as_json: bool) -> None:
    if as_json:
        print_json(rules.raw)
        return
    rows = [
        ["floor", ": ".join(filter(None, [rules.floor_mode, ", ".join(rules.floor_allow)]))],
        ["closed", ", ".join(["the pool's hosts", "link-local addresses", *rules.closed])],
        ["opened", ", ".join(rules.opened) or "nothing"],
        ["registries", ", ".join(rules.registries) or "all"],
    ]
    table(["RULE", "VALUE"], rows)
