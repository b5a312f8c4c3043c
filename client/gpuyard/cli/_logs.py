import json
import sys
from typing import Any

import click

from gpuyard.cli import _options
from gpuyard.cli._follow import LogView, report_end
from gpuyard.cli._terminal import note, print_json, write


@click.command()
@_options.job_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends. Ctrl-C leaves it running.")
@click.option("--after", metavar="SEQ", type=click.IntRange(0), default=0, help="Skip this many lines.")
@click.option("--rank", metavar="N", type=click.IntRange(0), help="Only the lines of this node of the job, from 0.")
@click.option("--task", metavar="INDEX", type=click.IntRange(0), help="Only the lines of this task of an array.")
@click.option("--search", metavar="TEXT", help="Only the lines that hold this text, in any case.")
@click.option("--errors", is_flag=True, help="Only the errors, whichever stream they are on.")
@click.option("--from-error", is_flag=True, help="Begin at the first error.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, or with --follow an object on each line.")
@_options.config_option
def logs(job_id: int, follow: bool, after: int, from_error: bool, as_json: bool, **only: Any) -> None:
    """Print a job's log: its stdout on stdout, and the rest on stderr."""
    client = _options.connect()
    if from_error:
        errors = client.logs(job_id, follow=follow, after=after, rank=only["rank"], task=only["task"], errors=True)
        if (first := next(errors, None)) is None:
            note(f"The log of job {job_id} has no error.")
            if as_json and not follow:
                print_json([])
            return
        after = first.seq - 1
    if as_json and follow:
        for line in client.logs(job_id, follow=True, after=after, **only):
            write(sys.stdout, [json.dumps(line.raw)])
    elif as_json:
        print_json([line.raw for line in client.logs(job_id, after=after, **only)])
    elif follow:
        report_end(client, LogView(client, client.job(job_id), after=after, **only).follow())
    else:
        LogView(client, client.job(job_id), after=after, **only).print()
