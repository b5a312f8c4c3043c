import os
import sys

import click

from gpuyard._config import StrPath
from gpuyard._submit import implied_folder, read_job, read_job_file
from gpuyard.cli import _options
from gpuyard.cli._follow import hand_over


@click.command()
@click.argument("file")
@click.option("-f", "--follow", is_flag=True, help="Show the log, and exit with the job's exit code.")
@_options.project_option
@_options.quote_option
@_options.choice_option
@_options.folder_option
@_options.no_upload_option
@_options.json_option
@_options.config_option
def submit(file: str, follow: bool, folder: str | None, no_upload: bool, as_json: bool, **order: str | None) -> None:
    """Submit a job file, and print the job's id.

    The file's folder is uploaded. With - as FILE the job is read from stdin, and only --folder uploads anything.
    """
    _options.check_upload_options(folder, no_upload)
    content = job_in(file)
    client = _options.connect()
    upload = folder_to_upload(file, folder, no_upload)
    hand_over(client, client.submit(content, folder=upload, **order), follow=follow, as_json=as_json)


def job_in(file: str) -> bytes:
    return read_job(sys.stdin.buffer, "The standard input") if file == "-" else read_job_file(file)


def folder_to_upload(file: str, named: str | None, no_upload: bool) -> StrPath | None:
    if named is not None or no_upload:
        return named
    folder = os.path.dirname(os.path.abspath(file))
    is_stream = file == "-" or not os.path.isfile(file) or folder in ("/dev", "/dev/fd", "/proc/self/fd")
    return None if is_stream else implied_folder(folder)
