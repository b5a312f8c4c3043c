from datetime import datetime

import click

from gpuyard import ApiError, AuthenticationError, Job
from gpuyard._units import duration, size
from gpuyard.cli import _exit, _options, _words
from gpuyard.cli._advice import explanation_of
from gpuyard.cli._terminal import Cell, log_text, note, print_json, say, table

DEFAULT_LIMIT = 50
MAX_OUTPUTS_SHOWN = 20


@click.command()
@_options.project_filter
@click.option("-s", "--state", metavar="STATE", multiple=True, help="Only these states, such as queued,running.")
@click.option("--owner", metavar="USERNAME", help="Only this user's jobs.")
@click.option("--search", metavar="TEXT", help="Only jobs with this in their name.")
@click.option(
    "--limit", metavar="N", type=click.IntRange(1, 10**9), default=DEFAULT_LIMIT, show_default=True, help="At most N."
)
@click.option("-a", "--all", "everything", is_flag=True, help="No limit.")
@_options.json_option
@_options.config_option
def jobs(
    project: str | None,
    state: tuple[str, ...],
    owner: str | None,
    search: str | None,
    limit: int,
    everything: bool,
    as_json: bool,
) -> None:
    """List jobs, newest first."""
    # One more than is shown tells whether the list is whole.
    found = _options.connect().jobs(
        project=project, state=state, owner=owner, search=search, limit=None if everything else limit + 1
    )
    shown = found if everything else found[:limit]
    if as_json:
        print_json([job.raw for job in shown])
    else:
        filtered = project or state or owner or search
        header = ["ID", "NAME", "PROJECT", "OWNER", "STATE", "RESOURCES", "TIME", "COST", "SUBMITTED"]
        if any(job.state == "queued" for job in shown):
            header.append("WHY IT WAITS")
        table(
            header,
            [_row(job)[: len(header)] for job in shown],
            empty="No job matches." if filtered else "No jobs yet. Start one with: gpuyard run -- python train.py",
        )
    if len(shown) < len(found):
        note(f"These are the newest {limit}. See more with --limit or --all.", "dim")


@click.command()
@_options.job_argument
@_options.json_option
@_options.config_option
def show(job_id: int, as_json: bool) -> None:
    """Show a job, with its history and outputs."""
    client = _options.connect()
    job = client.job(job_id)
    if as_json:
        print_json(job.raw)
        return
    table([], [(Cell(label, "dim"), value) for label, value in _facts(job) if value is not None and value != ""])
    if explanation := explanation_of(client, job):
        for line in ["", *explanation]:
            say(line)
    if events := client.events(job_id):
        say("")
        table(["TIME", "STATE", "WHY"], [(_words.clock(e.at), _words.state(e.state), e.message) for e in events])
    if (failure := _words.failure(job)) and failure["last_lines"]:
        say("")
        say(f"The last lines of rank {failure['rank']} on {failure['node']}:")
        for line in failure["last_lines"]:
            say(f"  {log_text(line, colours=False)}")
    if outputs := client.outputs(job_id):
        say("")
        table(["OUTPUT", "SIZE"], [(output.path, size(output.size)) for output in outputs[:MAX_OUTPUTS_SHOWN]])
        if len(outputs) > MAX_OUTPUTS_SHOWN:
            say(f"See all {len(outputs):,} with: gpuyard download --list {job_id}")


@click.command()
@click.argument("job_ids", metavar="ID...", nargs=-1, required=True, type=_options.JobId())
@click.option("-w", "--wait", is_flag=True, help="Return only when the jobs have stopped.")
@_options.json_option
@_options.config_option
def cancel(job_ids: tuple[int, ...], wait: bool, as_json: bool) -> None:
    """Stop jobs: SIGTERM, a grace period, then SIGKILL."""
    client = _options.connect()
    cancelled = []
    for job_id in job_ids:
        try:
            cancelled.append(client.cancel(job_id))
        except AuthenticationError:
            raise
        except ApiError as error:  # One wrong id must not leave the other jobs running.
            note(f"Error: {error.detail}", "red")
    if wait:
        cancelled = [client.wait(job.id) for job in cancelled]
    if as_json:
        print_json([job.raw for job in cancelled])
    else:
        for job in cancelled:
            say(f"{_words.title(job)} is {job.state}.")
    if len(cancelled) < len(job_ids):
        raise click.exceptions.Exit(_exit.ERROR)


def _row(job: Job) -> list[object]:
    return [
        job.id,
        _words.shorten(job.name, 32),
        job.project,
        job.owner,
        _words.state(job.state, simulated=job.simulated),
        _words.resources(job),
        _words.run_time(job),
        _words.money(job.cost, job.currency),
        _words.ago(job.submitted_at),
        job.message if job.state == "queued" else None,
    ]


def _facts(job: Job) -> list[tuple[str, object]]:
    import shlex

    spec, tasks, attempts = job.raw["spec"], job.raw["tasks"], job.raw["attempts"]
    command, memory_mib = spec.get("command"), job.raw["resources"]["memory_mib"]
    members = attempts[-1]["members"] if attempts else []
    saved_at = next((each["checkpoint_at"] for each in reversed(attempts or ()) if each["checkpoint_at"]), None)
    return [
        ("Job", job.id),
        ("Name", job.name),
        ("State", _words.state(job.state, simulated=job.simulated)),
        ("Reason", f"{job.message} ({job.reason})" if job.reason else job.message),
        ("Starts", job.forecast and _words.likely(job.forecast.start)),
        ("Starts by", _words.minute(job.start_by)),
        ("Finishes", job.forecast and _words.likely(job.forecast.finish)),
        (
            "Forecast",
            job.forecast and _words.ago(job.forecast.made_at) + ", from time limits" * (not job.forecast.learned),
        ),
        ("Exit code", job.exit_code),
        ("Project", job.project),
        ("Owner", job.owner),
        ("Queue", f"{job.queue} (preemptible)" if job.preemptible else job.queue),
        ("Command", shlex.join(command) if isinstance(command, list) else command),
        ("Image", spec.get("image")),
        ("Resources", _words.resources(job) + (f", {size(memory_mib * 2**20)}" if memory_mib else "")),
        ("Tasks", ", ".join(f"{n} {state}" for state, n in tasks.items()) if sum(tasks.values()) > 1 else None),
        ("Attempts", len(attempts) if attempts and len(attempts) > 1 else None),
        ("Preemptions", sum(attempt["reason"] == "preempted" for attempt in attempts or ()) or None),
        ("Nodes", ", ".join(member["node"] for member in members)),
        ("Progress", _words.progress(attempts[-1]["progress"]) if attempts else None),
        ("Checkpoint", saved_at and _words.ago(datetime.fromisoformat(saved_at.replace("Z", "+00:00")))),
        ("Time", _words.run_time(job)),
        ("Time limit", duration(job.raw["time_limit_s"]) if job.raw["time_limit_s"] else None),
        ("Cost", _words.money(job.cost, job.currency) + ("" if job.ended else " so far")),
        ("Ceiling", None if job.ceiling is None else _words.money(job.ceiling, job.currency)),
        ("Open", f"{job.url}open/" if job.service_url and not job.ended else None),
        ("Address", None if job.ended or spec.get("scenario") == "notebook" else job.service_url),
        *((part.capitalize(), _words.expiry(job, part)) for part in ("log", "outputs", "upload")),
        ("Record", _words.expiry(job, "job")),
        ("Page", job.url),
    ]
