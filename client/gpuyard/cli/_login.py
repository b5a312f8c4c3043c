import sys

import click

from gpuyard import Client, ConfigError, NotFoundError, _config
from gpuyard.cli._authority import choose_authority, file_option, fingerprint_option
from gpuyard.cli._options import config_file, config_option
from gpuyard.cli._terminal import can_ask, note


@click.command()
@click.argument("address", metavar="[URL]", required=False)
@click.option("--url", metavar="URL", help="The server, if not given as the argument.")
@click.option("--token", metavar="TOKEN", help="The token. Stdin or the prompt keeps it out of your shell's history.")
@click.option("-p", "--project", metavar="SLUG", help="The project to use when none is named.")
@fingerprint_option
@file_option
@config_option
def login(
    address: str | None,
    url: str | None,
    token: str | None,
    project: str | None,
    ca_fingerprint: str | None,
    ca_file: str | None,
) -> None:
    """Check a token, and save it with the server's URL.

    Make the token on the portal's Tokens page.
    """
    url = _config.clean_url(address or url or _config.from_environment("URL") or _ask_url())
    authority = choose_authority(url, ca_fingerprint, ca_file)
    token = _read_token(url) if token == "-" else token or _config.from_environment("TOKEN") or _read_token(url)
    token = _config.clean_token(token)
    with Client._of(_config.Config(url, token, authority=authority)) as client:
        user = client.me()
    if project and project not in user.projects:
        raise NotFoundError(f"{user.username} has no project {project}. Theirs: {', '.join(user.projects) or 'none'}.")
    project = project or (user.projects[0] if len(user.projects) == 1 else None)
    path = _config.save(_config.Config(url, token, project, authority=authority), config_file())

    note(f"Logged in to {url} as {user.username}{f', in project {project}' if project else ''}.", "green")
    note(f"Saved in {path}")
    for name, saved in (("URL", url), ("TOKEN", token)):
        if (given := _config.from_environment(name)) and given.rstrip("/") != saved:
            note(f"GPUYARD_{name} is set, and wins over this login. Unset it.", "yellow")


def _ask_url() -> str:
    if not can_ask():
        raise ConfigError("Name the server: gpuyard login URL")
    try:
        last = Client(config=config_file()).url
    except ConfigError:
        last = None
    return click.prompt("Server URL", default=last, err=True)


def _read_token(url: str) -> str:
    if can_ask():
        return click.prompt(f"Token (from the Tokens page of {url})", hide_input=True, err=True)
    piped = b"" if sys.stdin is None or sys.stdin.isatty() else sys.stdin.buffer.readline(8192)
    if not piped.strip():
        raise ConfigError("No token was given. Pipe it in, or use --token. Make one on the portal's Tokens page.")
    return _config.decode(piped, "replace")
