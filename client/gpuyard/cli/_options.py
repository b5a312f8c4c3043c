"""Options that several commands share."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import click

from gpuyard import Client

_CONFIG = "gpuyard.config"


def _remember_config(context: click.Context, _: click.Parameter, file: str | None) -> None:
    if file:
        context.meta[_CONFIG] = file


config_option = click.option(
    "--config", metavar="FILE", expose_value=False, callback=_remember_config, help="Use this configuration file."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
project_option = click.option("-p", "--project", metavar="SLUG", help="The project, if you have several.")
project_filter = click.option("-p", "--project", metavar="SLUG", help="Only this project.")
folder_option = click.option("--folder", metavar="DIR", help="Upload this folder instead.")
no_upload_option = click.option("--no-upload", is_flag=True, help="Upload nothing.")
quote_option = click.option("--quote", metavar="ID", help="Hold the job to the ceiling of this quote.")
choice_option = click.option("--option", metavar="OPTION", help="Order this one of the quote's options.")


class JobId(click.ParamType):
    name = "job id"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> int:
        digits = str(value).strip().removeprefix("#")
        if not (digits.isascii() and digits.isdigit() and len(digits) < 19):
            self.fail(f"{value!r} is not a job's number. `gpuyard jobs` lists them.", param, ctx)
        return int(digits)


job_argument = click.argument("job_id", metavar="ID", type=JobId())


def add_all(options: Sequence[Callable[..., Any]], command: Callable[..., None]) -> Callable[..., None]:
    """As if they stood above the command in this order, which is also their order in its help."""
    for option in reversed(options):
        command = option(command)
    return command


def config_file() -> str | None:
    return click.get_current_context().meta.get(_CONFIG)


def connect() -> Client:
    return click.get_current_context().with_resource(Client(config=config_file()))


def check_upload_options(folder: str | None, no_upload: bool) -> None:
    if folder is not None and no_upload:
        raise click.UsageError("Give --folder or --no-upload, not both.")


class ShowsByDefault(click.Group):
    """Without a subcommand it runs its first, so `gpuyard queues` is `gpuyard queues list`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = [next(iter(self.commands)), *args]
        return super().parse_args(ctx, args)


def changes(options: Mapping[str, Any], *, clearable: Collection[str] = ()) -> dict[str, Any]:
    """The options that were given. `none` clears one that can be cleared."""
    given = {key: value for key, value in options.items() if value is not None}
    return given | {key: None for key in clearable if str(given.get(key, "")).strip().lower() == "none"}


def require_changes(given: dict[str, Any]) -> dict[str, Any]:
    if not given:
        raise click.UsageError("Give at least one option to change.")
    return given


def names(typed: Iterable[str]) -> list[str]:
    return [name.strip() for value in typed for name in value.split(",") if name.strip()]
