import click

from gpuyard import Client, Service
from gpuyard.cli import _exit, _options, _words
from gpuyard.cli._submit import folder_to_upload, job_in
from gpuyard.cli._terminal import Cell, note, print_json, say, table

_wait_option = click.option(
    "-w", "--wait", is_flag=True, help="Return when every replica is ready, and fail if the update is halted."
)


class _ShowsById(click.Group):
    """`gpuyard service 12` is `gpuyard service show 12`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, ["show", *args] if args and args[0].lstrip("#").isdigit() else args)


@click.group(cls=_ShowsById)
def service() -> None:
    """Show, update and scale an inference service."""


@service.command()
@_options.job_argument
@_wait_option
@_options.json_option
@_options.config_option
def show(job_id: int, wait: bool, as_json: bool) -> None:
    """Show its URL, replicas, load and revisions."""
    client = _options.connect()
    _report(client, client.service(job_id), wait=wait, as_json=as_json)


@service.command()
@_options.job_argument
@click.argument("file")
@_wait_option
@_options.folder_option
@click.option("--no-upload", is_flag=True, help="Keep the folder that it has.")
@_options.json_option
@_options.config_option
def update(job_id: int, file: str, wait: bool, folder: str | None, no_upload: bool, as_json: bool) -> None:
    """Replace its replicas, a few at a time, with those of a job file.

    The file's folder is uploaded, as by `gpuyard submit`.
    """
    _options.check_upload_options(folder, no_upload)
    content = job_in(file)
    client = _options.connect()
    upload = folder_to_upload(file, folder, no_upload)
    _report(client, client.update_service(job_id, content, folder=upload), wait=wait, as_json=as_json)


@service.command()
@_options.job_argument
@click.argument("replicas", required=False)
@click.option("--target-load", metavar="N", help="The requests in flight that one replica should carry.")
@click.option("--scale-up-after", metavar="TIME", help="How long load must be high.")
@click.option("--scale-down-after", metavar="TIME", help="How long load must be low.")
@click.option("--drain", metavar="TIME", help="How long a replica may take to finish its requests.")
@click.option("--max-unavailable", metavar="N", help="How many old replicas may stop to make room for an update.")
@_wait_option
@_options.json_option
@_options.config_option
def scale(job_id: int, wait: bool, as_json: bool, **settings: str | None) -> None:
    """Set the number of replicas, such as 2, or a range, such as 1-4. No replica restarts."""
    changes = _options.require_changes(_options.changes(settings))
    client = _options.connect()
    _report(client, client.scale_service(job_id, **changes), wait=wait, as_json=as_json)


@service.command()
@_options.job_argument
@click.argument("revision", required=False, type=click.IntRange(1))
@_wait_option
@_options.json_option
@_options.config_option
def rollback(job_id: int, revision: int | None, wait: bool, as_json: bool) -> None:
    """Go back to a revision: by default, the last other one that served."""
    client = _options.connect()
    _report(client, client.roll_back_service(job_id, revision), wait=wait, as_json=as_json)


def _report(client: Client, shown: Service, *, wait: bool, as_json: bool) -> None:
    said = [shown.message]

    def tell(latest: Service) -> None:
        if latest.message != said[-1]:
            said.append(latest.message)
            note(latest.message, "dim")

    if wait:
        shown = client.wait_for_service(shown.id, tell=tell)
    if as_json:
        print_json(shown.raw)
    else:
        _print(shown)
    if wait and not shown.steady:
        raise click.exceptions.Exit(_exit.ERROR)


def _print(shown: Service) -> None:
    scales = f"; {shown.min_replicas} to {shown.max_replicas} by load" * (shown.min_replicas < shown.max_replicas)
    facts = {
        "Service": shown.id,
        "State": _words.state(shown.state),
        "Status": shown.message,
        "URL": shown.url,
        "Revision": f"{shown.revision} ({shown.rollout})" if shown.rollout else shown.revision,
        "Replicas": f"{shown.ready} ready, {shown.wanted} wanted{scales}",
        "Load": "unknown" if shown.load is None else f"{shown.load:.1f} requests in flight",
    }
    table([], [(Cell(label, "dim"), value) for label, value in facts.items()])
    if shown.replicas:
        say("")
        table(
            ["REPLICA", "REVISION", "STATE", "NODE", "LOAD", "DETAIL"],
            [
                (it.number, it.revision, it.state, ", ".join(it.nodes), it.load and round(it.load, 1), it.detail)
                for it in shown.replicas
            ],
        )
    if len(shown.revisions) > 1:
        say("")
        rows = [(it.number, it.state, it.author, _words.ago(it.created_at), it.image) for it in shown.revisions]
        table(["REVISION", "STATE", "BY", "MADE", "IMAGE"], rows)
