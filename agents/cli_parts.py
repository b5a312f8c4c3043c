"""What the commands for a host and for a Kubernetes cluster share."""

import logging
import os
from collections.abc import Iterable
from urllib.parse import urlsplit

import click

from agents.doctor import Verdict
from agents.errors import AgentError
from agents.probes.uplink import local_addresses


def own_address(context: click.Context, option: click.Parameter, text: str) -> str:
    if (address := text.strip()) and address not in (own := local_addresses()):
        raise click.BadParameter(f"It must be an IPv4 address of this host, which has {', '.join(own) or 'none'}.")
    return address


def checked_url(url: str, option: str = "--server", example: str = "https://gpuyard.example.com") -> str:
    url = url.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise AgentError(f"{option} must be an address such as {example}, not {url!r}.")


def leave(status: int = 0) -> None:
    # The agent is built to be killed at any moment. An orderly exit would only wait for Celery's connections.
    logging.shutdown()
    os._exit(status)


def show_verdicts(verdicts: Iterable[Verdict]) -> None:
    problems = 0
    for verdict in verdicts:
        colour = {"ok": "green", "warning": "yellow", "problem": "red"}[verdict.level]
        click.echo(f"{click.style(f'{verdict.level:8}', fg=colour)} {verdict.subject:9} {verdict.finding}")
        if verdict.fix:
            click.echo(f"{'':19}{verdict.fix}")
        problems += verdict.level == "problem"
    if problems:
        raise SystemExit(1)
