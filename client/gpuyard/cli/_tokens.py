from datetime import datetime

import click

from gpuyard import Token
from gpuyard.cli import _options
from gpuyard.cli._terminal import note, print_json, table

scope_option = click.option(
    "--scope",
    "scopes",
    metavar="SCOPE",
    multiple=True,
    help="Limit the token to read, jobs, files, enter, call, metrics or manage. May be repeated.",
)
_days_option = click.option(
    "--days", type=click.IntRange(0, 36_500), default=90, show_default=True, help="Until it expires; 0 for never."
)
_account_option = click.option("--service-account", metavar="NAME", help="This service account's, and not your own.")
_COLUMNS = ["ID", "NAME", "STARTS WITH", "SCOPES", "LAST USED", "EXPIRES"]
_SHOWN_ONCE = "Copy the token now. It is not shown again."


@click.group(cls=_options.ShowsByDefault)
def tokens() -> None:
    """List, create and revoke tokens."""


@tokens.command("list")
@_options.json_option
@_options.config_option
def list_tokens(as_json: bool) -> None:
    """List your own."""
    found = _options.connect().tokens()
    if as_json:
        print_json([token.raw for token in found])
        return
    table(_COLUMNS, [_row(token) for token in found], empty="You have no tokens.")


@tokens.command("create")
@click.argument("name")
@scope_option
@_days_option
@_account_option
@_options.project_option
@_options.json_option
@_options.config_option
def create_token(
    name: str, scopes: tuple[str, ...], days: int, service_account: str | None, project: str | None, as_json: bool
) -> None:
    """Print a new token."""
    made = _options.connect().create_token(
        name, scopes=scopes_in(scopes), days=days or None, service_account=service_account, project=project
    )
    if as_json:
        print_json(made.raw)
        return
    click.echo(made.token)
    note(f"Token {made.id} expires {_when(made.expires_at)}. {_SHOWN_ONCE}", "green")


@tokens.command("revoke")
@click.argument("token_id", metavar="ID", type=int)
@_account_option
@_options.project_option
@_options.config_option
def revoke_token(token_id: int, service_account: str | None, project: str | None) -> None:
    """Revoke a token, at once."""
    _options.connect().revoke_token(token_id, service_account=service_account, project=project)
    note(f"Revoked token {token_id}.")


@click.group(cls=_options.ShowsByDefault)
def service_accounts() -> None:
    """Keep a project's accounts for CI and scripts."""


@service_accounts.command("list")
@_options.project_option
@_options.json_option
@_options.config_option
def list_accounts(project: str | None, as_json: bool) -> None:
    """List them, with their tokens."""
    found = _options.connect().service_accounts(project=project)
    if as_json:
        print_json([account.raw for account in found])
        return
    rows = [
        [account.name, account.role or ("none" if account.active else "retired"), *row]
        for account in found
        for row in [_row(token) for token in account.tokens] or [[""] * len(_COLUMNS)]
    ]
    empty = "No service accounts yet. Add one with: gpuyard service-accounts create NAME"
    table(["ACCOUNT", "ROLE", *_COLUMNS], rows, empty=empty)


@service_accounts.command("create")
@click.argument("name")
@click.option("--role", type=click.Choice(["viewer", "member", "manager"]), default="member", show_default=True)
@scope_option
@_days_option
@_options.project_option
@_options.json_option
@_options.config_option
def create_account(
    name: str, role: str, scopes: tuple[str, ...], days: int, project: str | None, as_json: bool
) -> None:
    """Add one, and print its first token."""
    made = _options.connect().create_service_account(
        name, role=role, scopes=scopes_in(scopes), days=days or None, project=project
    )
    if as_json:
        print_json(made.raw)
        return
    click.echo(made.token)
    note(f"Created {made.username}. Its token expires {_when(made.expires_at)}. {_SHOWN_ONCE}", "green")


@service_accounts.command("retire")
@click.argument("name")
@_options.project_option
@_options.config_option
def retire_account(name: str, project: str | None) -> None:
    """Take its role away and revoke its tokens, for good."""
    _options.connect().retire_service_account(name, project=project)
    note(f"Retired {name}.")


def scopes_in(typed: tuple[str, ...]) -> list[str] | None:
    """An empty value stays an empty list, which the server refuses: an unset variable must not mean all."""
    return _options.names(typed) if typed else None


def _row(token: Token) -> list[str]:
    scopes = ",".join(token.scopes or ["all"])
    return [str(token.id), token.name, token.hint, scopes, _when(token.last_used_at), _when(token.expires_at)]


def _when(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}" if moment else "never"
