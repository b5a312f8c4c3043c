import click

from gpuyard import Client, NotFoundError
from gpuyard._download import select
from gpuyard._units import count, size
from gpuyard.cli import _options, _words
from gpuyard.cli._terminal import note, print_json, say, table


@click.command()
@_options.job_argument
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--to", metavar="DIR", help="The folder to save in; job-ID by default.")
@click.option("--force", is_flag=True, help="Replace files that differ.")
@click.option("--list", "only_list", is_flag=True, help="List the outputs, and save nothing.")
@_options.json_option
@_options.config_option
def download(job_id: int, paths: tuple[str, ...], to: str | None, force: bool, only_list: bool, as_json: bool) -> None:
    """Save a job's outputs, or only the files and folders named."""
    client = _options.connect()
    if only_list:
        outputs = select(client._unexpired_outputs(job_id), paths, job_id)
        if as_json:
            print_json([output.raw for output in outputs])
        else:
            table(["OUTPUT", "SIZE"], [(output.path, size(output.size)) for output in outputs], empty="No outputs.")
        return

    saved = client.download(job_id, paths, to=to, force=force)
    if not saved:
        raise NotFoundError(_why_none(client, job_id))
    if as_json:
        print_json([str(path) for path in saved])
    else:
        for path in saved:
            say(path)
        note(f"Saved {count(len(saved), 'file')} ({size(sum(path.stat().st_size for path in saved))}).", "green")


def _why_none(client: Client, job_id: int) -> str:
    job = client.job(job_id)
    if not job.ended:
        return f"{_words.title(job)} is {job.state}, and outputs arrive when it ends. Wait: gpuyard logs -f {job.id}"
    return f"{_words.title(job)} has no outputs. Only what a job writes to $GPUYARD_OUTPUT_DIR is kept."
