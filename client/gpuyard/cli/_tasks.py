import click

from gpuyard.cli import _options, _words
from gpuyard.cli._terminal import print_json, say, table


@click.command()
@_options.job_argument
@click.option("-s", "--state", metavar="STATE", multiple=True, help="Only these states, such as failed.")
@_options.json_option
@_options.config_option
def tasks(job_id: int, state: tuple[str, ...], as_json: bool) -> None:
    """List an array's tasks, or a render's frames."""
    found = _options.connect().tasks(job_id, state=state)
    if as_json:
        print_json([task.raw for task in found])
        return
    rows = [
        [task.index, _words.state(task.state), (task.raw["last_attempt"] or {}).get("number", 0), task.message]
        for task in found
    ]
    table(["TASK", "STATE", "ATTEMPTS", "RESULT"], rows, empty="No task matches.")


@click.command()
@_options.job_argument
@_options.json_option
@_options.config_option
def retry(job_id: int, as_json: bool) -> None:
    """Run an array's failed tasks again, as a new job."""
    job = _options.connect().retry(job_id)
    if as_json:
        print_json(job.raw)
    else:
        say(f"{_words.title(job)} retries the {sum(job.raw['tasks'].values()):,} that failed.")
