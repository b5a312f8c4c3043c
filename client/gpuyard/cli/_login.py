import sys

import click

from gpuyard import Client, ConfigError, NotFoundError, _config
from gpuyard.cli._authority import choose_authority, file_option, fingerprint_option
from gpuyard.cli._browser_login import token_from_browser
from gpuyard.cli._options import config_file, config_option
from gpuyard.cli._terminal import can_ask, note
from gpuyard.cli._tokens import scope_option, scopes_in


@click.command()
@click.argument("address", metavar="[URL]", required=False)
@click.option("--url", metavar="URL", help="The server, if not given as the argument.")
@click.option("--token", metavar="TOKEN", help="The token. Stdin or the prompt keeps it out of your shell's history.")
@click.option("-p", "--project", metavar="SLUG", help="The project to use when none is named.")
@click.option("--browser", is_flag=True, help="Sign in through a browser, on this machine or any other.")
@scope_option
@click.option("--days", type=click.IntRange(1, 365), help="Until the browser's login expires.  [default: 90]")
@fingerprint_option
@file_option
@config_option
def login(
    address: str | None,
    url: str | None,
    token: str | None,
    project: str | None,
    browser: bool,
    scopes: tuple[str, ...],
    days: int | None,
    ca_fingerprint: str | None,
    ca_file: str | None,
) -> None:
    """Sign in through a browser, or check a token, and save the login with the server's URL.

    It asks which you want. From a remote shell, confirm its code in the browser of your own machine.
    """
    browser = browser or bool(scopes or days)
    if browser and token:
        raise click.UsageError("--token goes with none of --browser, --scope and --days.")
    url = _config.clean_url(address or url or _config.from_environment("URL") or _ask_url())
    authority = choose_authority(url, ca_fingerprint, ca_file)
    if not browser:
        token = _read_token(url) if token == "-" else token or _config.from_environment("TOKEN") or _read_token(url)
    token = _config.clean_token(token or token_from_browser(url, authority, scopes=scopes_in(scopes), days=days or 90))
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
        note("Press Enter to sign in through a browser, or paste a token.")
        prompt = f"Token (from the Tokens page of {url})"
        return click.prompt(prompt, default="", show_default=False, hide_input=True, err=True).strip()
    piped = b"" if sys.stdin is None or sys.stdin.isatty() else sys.stdin.buffer.readline(8192)
    if not piped.strip():
        raise ConfigError("No token was given. Pipe it in, use --token, or sign in with --browser.")
    return _config.decode(piped, "replace")
