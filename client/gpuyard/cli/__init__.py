"""The `gpuyard` command. A command's module is loaded only when it is used, which keeps every start quick."""

import gc
import importlib
import io
import logging
import os
import sys
from typing import Any

import click

from gpuyard import GPUyardError, __version__
from gpuyard.cli import _exit, _terminal
from gpuyard.cli._options import config_option

# Each command, and the module that defines it under that name. The help lists them in this order.
COMMANDS = {
    "login": "_login",
    "quote": "_quote",
    "run": "_run",
    "submit": "_submit",
    "again": "_templates",
    "templates": "_templates",
    "jobs": "_jobs",
    "show": "_jobs",
    "logs": "_logs",
    "why": "_advice",
    "efficiency": "_advice",
    "cancel": "_jobs",
    "extend": "_budgets",
    "tasks": "_tasks",
    "retry": "_tasks",
    "exec": "_reach",
    "port-forward": "_reach",
    "download": "_download",
    "service": "_service",
    "nodes": "_nodes",
    "clusters": "_clusters",
    "move": "_clusters",
    "pools": "_node_pools",
    "idle": "_idle",
    "alerts": "_alerts",
    "usage": "_usage",
    "budgets": "_budgets",
    "requests": "_budgets",
    "statements": "_ledger",
    "rates": "_ledger",
    "corrections": "_ledger",
    "projects": "_projects",
    "members": "_governing",
    "access": "_governing",
    "audit": "_governing",
    "tokens": "_tokens",
    "service-accounts": "_tokens",
    "secrets": "_secrets",
    "volumes": "_volumes",
    "datasets": "_data_sets",
    "egress": "_isolation",
    "isolation": "_isolation",
    "queues": "_queues",
    "quotas": "_quotas",
    "shares": "_quotas",
    "reservations": "_windows",
    "maintenance": "_windows",
    "policy": "_queues",
    "fleet": "_fleet",
    "import-list": "_fleet",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(importlib.import_module(f"gpuyard.cli.{COMMANDS[cmd_name]}"), cmd_name.replace("-", "_"))

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            hint = "".join(f" Did you mean {near!r}?" for near in get_close_matches(args[0], COMMANDS, n=1))
            ctx.fail(f"No such command {args[0]!r}.{hint}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        try:
            try:
                super().invoke(ctx)
            finally:
                _terminal.status("")
                sys.stdout.flush()
        except GPUyardError as error:
            _terminal.note(f"Error: {error.detail}", "red")
            ctx.exit(_exit.ERROR)
        except (KeyboardInterrupt, click.Abort):
            ctx.exit(_exit.INTERRUPTED)
        except OSError as error:
            # What is still buffered would fail again, and noisily, as Python exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
                ctx.exit(_exit.CLOSED_PIPE)
            _terminal.note(f"Error: {error.filename or 'A file cannot be used'}: {error.strerror}.", "red")
            ctx.exit(_exit.ERROR)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _terminal.note(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else None)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="gpuyard %(version)s")
@config_option
def _gpuyard() -> None:
    """Run jobs on a GPUyard pool.

    \b
    gpuyard login https://gpuyard.example.com
    gpuyard run --gpus 1 -- python train.py
    gpuyard download 12
    """


def main() -> None:
    gc.freeze()  # Searching the loaded modules for garbage, as Python does at exit, takes a tenth of a short command.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # Jobs print in any script, whatever this terminal can show.
    notes = logging.getLogger("gpuyard")
    notes.setLevel(logging.INFO)
    notes.addHandler(_Notes())
    _gpuyard(prog_name="gpuyard")
