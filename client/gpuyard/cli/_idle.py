"""Jobs whose GPUs are idle, and the queues' policies for them. Values go to the server as typed."""

from collections.abc import Sequence
from typing import Any

import click

from gpuyard import IdleJob, IdlePolicy
from gpuyard._units import duration
from gpuyard.cli import _options, _words
from gpuyard.cli._terminal import note, print_json, table


@click.group(cls=_options.ShowsByDefault)
def idle() -> None:
    """List jobs with idle GPUs, ask for more time, and resume one that was stopped."""


@idle.command("list")
@_options.json_option
@_options.config_option
def list_idle(as_json: bool) -> None:
    """List the jobs that are flagged as idle."""
    found = _options.connect().idle_jobs(limit=None)
    if as_json:
        print_json([each.raw for each in found])
        return
    rows = [[*_named(it), duration(it.idle_s), _words.minute(it.warned_at), _words.minute(it.stops_at)] for it in found]
    table(["JOB", "NAME", "OWNER", "GPUS", "IDLE FOR", "WARNED", "STOPS"], rows, empty="No job is flagged as idle.")


@idle.command("keep")
@_options.job_argument
@click.argument("length", metavar="[TIME]", required=False)
@_options.json_option
@_options.config_option
def keep(job_id: int, length: str | None, as_json: bool) -> None:
    """Let a job be idle for longer: by default, as long as its queue allows."""
    kept = _options.connect().keep_idle(job_id, length)
    if as_json:
        print_json(kept.raw)
    else:
        until = _words.minute(kept.kept_until)
        note(f"Job {job_id} may be idle until {until}. Extensions left: {kept.extensions_left}.", "green")


@idle.command("resume")
@_options.job_argument
@_options.json_option
@_options.config_option
def resume(job_id: int, as_json: bool) -> None:
    """Go on from the checkpoint of a job that was stopped as idle."""
    job = _options.connect().resume(job_id)
    if as_json:
        print_json(job.raw)
    else:
        note(f"Job {job_id} goes on as job {job.id}. Follow it with: gpuyard logs -f {job.id}", "green")


@idle.command("won")
@_options.json_option
@_options.config_option
def won(as_json: bool) -> None:
    """Show the GPU-hours won back in 30 days, and the latest stops."""
    client = _options.connect()
    sums, stops = client.idle_savings(), client.idle_jobs(stopped=True, limit=20)
    if as_json:
        print_json({**sums.raw, "latest": [each.raw for each in stops]})
        return
    rows = [[*_named(it), _words.minute(it.stopped_at), f"{it.won_gpu_seconds / 3600:,.1f}"] for it in stops]
    table(["JOB", "NAME", "OWNER", "GPUS", "STOPPED", "GPU-HOURS"], rows, empty="No job has been stopped as idle.")
    simulated = f" {sums.simulated_gpu_hours:,.1f} are simulated." if sums.simulated_gpu_hours else ""
    note(f"{sums.won_gpu_hours:,.1f} GPU-hours won back; other jobs used {sums.reused_gpu_hours:,.1f}.{simulated}")


@idle.command("policies")
@_options.json_option
@_options.config_option
def list_policies(as_json: bool) -> None:
    """List the policies of the queues that have one."""
    found = _options.connect().idle_policies()
    if as_json:
        print_json([policy.raw for policy in found])
    else:
        _print_policies(found)


@idle.command("set")
@click.argument("queue")
@click.option("--action", metavar="ACTION", help="How far it goes: flag, warn or stop.")
@click.option("--flag-after", "flag_after_s", metavar="TIME", help="Of idleness, as are the next two.")
@click.option("--warn-after", "warn_after_s", metavar="TIME")
@click.option("--stop-after", "stop_after_s", metavar="TIME")
@click.option("--startup", "startup_s", metavar="TIME", help="For a program that has yet to use its GPUs.")
@click.option("--extension", "extension_s", metavar="TIME", help="The most that an owner can ask for at once.")
@click.option("--extensions", "max_extensions", metavar="N", help="How often an owner can ask.")
@click.option("--stop-notebooks/--no-stop-notebooks", default=None, help="Even while someone works in them.")
@_options.json_option
@_options.config_option
def set_policy(queue: str, as_json: bool, **options: Any) -> None:
    """Turn a queue's policy on, or change it."""
    policy = _options.connect().set_idle_policy(queue, **_options.changes(options))
    if as_json:
        print_json(policy.raw)
    else:
        _print_policies([policy])


@idle.command("off")
@click.argument("queue")
@_options.config_option
def turn_off(queue: str) -> None:
    """Leave a queue's idle jobs alone."""
    _options.connect().delete_idle_policy(queue)
    note(f"The queue {queue} has no idle policy now.", "green")


def _named(job: IdleJob) -> list[object]:
    name = _words.shorten(job.name, 40) + " (simulated)" * job.simulated
    return [job.job if job.task is None else f"{job.job}[{job.task}]", name, job.owner, f"{job.gpus:g}"]


def _print_policies(policies: Sequence[IdlePolicy]) -> None:
    rows = [
        [
            it.queue,
            duration(it.flag_after_s),
            None if it.action == "flag" else duration(it.warn_after_s),
            duration(it.stop_after_s) if it.action == "stop" else None,
            duration(it.startup_s),
            f"{it.max_extensions} of {duration(it.extension_s)}" if it.action == "stop" else None,
        ]
        for it in policies
    ]
    empty = "No queue has an idle policy. An operator sets one with: gpuyard idle set QUEUE"
    table(["QUEUE", "FLAG", "WARN", "STOP", "START-UP", "EXTENSIONS"], rows, empty=empty)
