import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from gpuyard.cli import _options
from gpuyard.cli._terminal import note, print_json, say, table
from gpuyard.cli._usage import save_export

_team = click.option("--team", metavar="SLUG", help="A team, in place of a project.")
_username = click.argument("username")
_platform_role = click.argument("role", type=click.Choice(["operator", "finance", "auditor"]))


def _exportable(command: Callable[..., None]) -> Callable[..., None]:
    form = click.option("--format", "form", type=click.Choice(["csv", "json"]), help="Export all that match.")
    file = click.Path(dir_okay=False, path_type=Path)
    output = click.option("-o", "--output", metavar="FILE", type=file, help="Export to it.")
    return _options.add_all([form, output, _options.json_option, _options.config_option], command)


@click.group(cls=_options.ShowsByDefault)
def members() -> None:
    """List the members of a project or team. Its managers also change them."""


@members.command("list")
@_options.project_option
@_team
@_options.json_option
@_options.config_option
def list_members(project: str | None, team: str | None, as_json: bool) -> None:
    """List them, and where each role comes from."""
    found = _options.connect().members(project=project, team=team)
    if as_json:
        print_json([it.raw for it in found])
        return
    rows = [(it.username, it.role, it.team, it.group or None) for it in found]
    table(["USER", "ROLE", "TEAM", "SIGN-ON GROUP"], rows, empty="It has no members yet.")


@members.command("set")
@_username
@click.argument("role", type=click.Choice(["viewer", "member", "manager"]))
@_options.project_option
@_team
@_options.config_option
def set_member(username: str, role: str, project: str | None, team: str | None) -> None:
    """Add a member, or change a role."""
    _options.connect().set_member(username, role, project=project, team=team)
    note(f"{username} is a {role}.")


@members.command("remove")
@_username
@_options.project_option
@_team
@_options.config_option
def remove_member(username: str, project: str | None, team: str | None) -> None:
    """Take a role away."""
    _options.connect().remove_member(username, project=project, team=team)
    note(f"{username} has no role of their own there.")


@click.group(cls=_options.ShowsByDefault)
def audit() -> None:
    """Search, export or verify the audit trail."""


@audit.command()
@_options.project_filter
@click.option("--text", metavar="WORDS", help="Words anywhere in a record, such as a GPU or a secret's name.")
@click.option("--actor", metavar="NAME", help="Only by this user.")
@click.option("--action", metavar="START", help="Such as job. or secret.set.")
@click.option("--target", metavar="NAME", help="Such as job:12.")
@click.option("--address", metavar="IP", help="Only from there.")
@click.option("--refused/--done", default=None, help="Only refusals, or none.")
@click.option("--from", "start", metavar="DATE", help="Such as 2026-03-01.")
@click.option("--to", "end", metavar="DATE", help="The end of the period.")
@click.option("-n", "--limit", type=click.IntRange(1), default=50, help="How many of the newest to show.")
@_exportable
def search(limit: int, form: str | None, output: Path | None, as_json: bool, **only: Any) -> None:
    """Show the newest records that match, or export all of them."""
    client = _options.connect()
    if form or output:
        save_export(client.export_audit(_format(form, output, as_json), **only), output)
    elif as_json:
        print_json([it.raw for it in client.audit(limit=limit, **only)])
    else:
        rows = [
            (f"{it.at.astimezone():%Y-%m-%d %H:%M:%S}", it.actor, it.address, it.action, it.project, it.target)
            for it in client.audit(limit=limit, **only)
        ]
        table(["WHEN", "WHO", "FROM", "ACTION", "PROJECT", "TARGET"], rows, empty="No record that you may see matches.")


@audit.command()
@click.option("--head", help="A head that an earlier check printed.")
@click.option("--from", "start", metavar="POSITION", type=click.IntRange(1), default=1, help="Begin there.")
@_options.json_option
@_options.config_option
def verify(head: str | None, start: int, as_json: bool) -> None:
    """Check that no record was changed, removed or inserted. It exits with 1 if any was."""
    verdict = _options.connect().verify_audit(head=head, start=start)
    if as_json:
        print_json(asdict(verdict))
    elif verdict.findings:
        table(["FINDING", "DETAIL"], [(it["kind"], it["detail"]) for it in verdict.findings])
        note(f"The audit trail is not intact. Checked {verdict.checked:,} records.", "red")
    else:
        say(f"The audit trail is intact. Checked {verdict.checked:,} records. Its head is {verdict.head or 'empty'}")
    if verdict.findings:
        sys.exit(1)


@click.group(cls=_options.ShowsByDefault)
def access() -> None:
    """Review who can do what. Operators also give platform roles."""


@access.command("list")
@_options.project_filter
@_team
@click.option("--flagged", is_flag=True, help="Only stale or deactivated accounts, and those with an unused token.")
@_exportable
def list_access(form: str | None, output: Path | None, as_json: bool, **only: Any) -> None:
    """List or export accounts, with their roles and tokens."""
    client = _options.connect()
    if form or output:
        save_export(client.export_access(_format(form, output, as_json), **only), output)
    elif as_json:
        print_json(client.access(**only))
    else:
        table(["USER", "FLAGS", "ROLES", "TOKENS"], list(map(_person, client.access(**only))), empty="Nobody matches.")


@access.command()
@_options.project_filter
@_team
@click.option("--note", "remark", default="", help="Such as a ticket.")
@_options.config_option
def done(project: str | None, team: str | None, remark: str) -> None:
    """Mark a review as done: of a project, a team, or else the platform."""
    _options.connect().finish_access_review(project=project, team=team, note=remark)
    note(f"The review of {project or team or 'the platform'} is recorded.")


@access.command()
@_username
@_platform_role
@_options.config_option
def grant(username: str, role: str) -> None:
    """Give a platform role."""
    _options.connect().set_platform_role(username, role)
    note(f"{username} has the {role} role.")


@access.command()
@_username
@_platform_role
@_options.config_option
def remove(username: str, role: str) -> None:
    """Take a platform role away."""
    _options.connect().set_platform_role(username, role, held=False)
    note(f"{username} does not have the {role} role.")


@access.command("revoke-token")
@_username
@click.argument("token_id", metavar="ID", type=click.IntRange(1))
@_options.config_option
def revoke_token(username: str, token_id: int) -> None:
    """Revoke another user's token."""
    _options.connect().revoke_token_of(username, token_id)
    note(f"The token {token_id} is revoked.")


@access.command()
@_username
@click.option("--undo", is_flag=True, help="Let them in again.")
@_options.config_option
def deactivate(username: str, undo: bool) -> None:
    """Shut a user and their tokens out."""
    _options.connect().set_active(username, undo)
    note(f"{username} is {'active' if undo else 'deactivated'}.")


def _format(form: str | None, output: Path | None, as_json: bool) -> str:
    return form or ("json" if as_json or (output and output.suffix == ".json") else "csv")


def _person(person: Mapping[str, Any]) -> tuple[str | None, ...]:
    def role(held: Mapping[str, Any]) -> str:
        place = held["project"] or (held["team"] and f"team {held['team']}")
        return f"{held['role']} of {place}" if place else str(held["role"])

    tokens = (f"{it['id']} {it['name']}" + " (unused)" * ("unused" in it["flags"]) for it in person["tokens"])
    return person["username"], *(", ".join(it) or None for it in (person["flags"], map(role, person["roles"]), tokens))
