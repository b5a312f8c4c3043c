import os
from collections.abc import Mapping
from typing import Any

import click

from gpuyard._submit import implied_folder
from gpuyard.cli import _options
from gpuyard.cli._follow import hand_over

SECTIONS = {
    **dict.fromkeys(("gpus", "mig", "gpu_models", "gpu_memory", "driver", "nodes", "cpus", "memory"), "resources"),
    **dict.fromkeys(("within", "spread", "clusters", "choose"), "placement"),
}


def _listed(context: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> list[str]:
    return [name.strip() for value in typed for name in value.split(",")]


def _environment(context: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> dict[str, str]:
    variables = {}
    for pair in typed:
        name, has_value, value = pair.partition("=")
        if not has_value and name not in os.environ:
            raise click.BadParameter(f"{name!r} is not set here. Write NAME=VALUE.")
        variables[name] = value if has_value else os.environ[name]
    return variables


def _volumes(context: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> dict[str, str]:
    mounts = {}
    for pair in typed:
        name, _, path = pair.partition(":")
        if not path:
            raise click.BadParameter(f"{pair!r} names no path. Write it like datasets:/data.")
        if name in mounts:
            raise click.BadParameter(f"{name!r} is given twice. A volume has one path in a job.")
        mounts[name] = path
    return mounts


# Values go to the server as typed: it is the only parser of a job.
@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-g", "--gpus", metavar="N", help="GPUs on each node; 0.25 shares one.")
@click.option(
    "--gpu-model", "gpu_models", metavar="MODEL", multiple=True, callback=_listed, help="Such as H100, or H100,A100."
)
@click.option("--gpu-memory", metavar="SIZE", help="The least memory of each GPU, such as 40GB.")
@click.option("--mig", metavar="PROFILE", help="A MIG slice instead of GPUs, such as 1g.10gb.")
@click.option("--driver", metavar="VERSION", help="The oldest NVIDIA driver that will do, such as 550.")
@click.option("--nodes", metavar="N", help="Nodes that start together.")
@click.option("--framework", metavar="NAME", help="Connect the nodes for pytorch, deepspeed, ray, tensorflow or mpi.")
@click.option("--within", metavar="SPAN", help="Keep the nodes in one rack, fabric or cluster.")
@click.option("--cluster", "clusters", metavar="NAME", multiple=True, callback=_listed, help="Run only in these.")
@click.option("--choose", metavar="HOW", help="Among clusters: soonest, or cheapest.")
@click.option("--spread", is_flag=True, help="Spread out over nodes instead of packing tightly.")
@click.option("--cpus", metavar="N", help="CPUs on each node.")
@click.option("--memory", metavar="SIZE", help="Memory on each node, such as 64GB.")
@click.option("--image", metavar="IMAGE", help="The container image; the project's by default.")
@click.option("--setup", metavar="SHELL", help="Runs before the command, on every node.")
@click.option("-t", "--time-limit", metavar="TIME", help="Such as 90m, 6h or 1d12h.")
@click.option(
    "-e", "--env", metavar="NAME[=VALUE]", multiple=True, callback=_environment, help="Set or pass on a variable."
)
@click.option("--secret", "secrets", metavar="NAME", multiple=True, help="Set a project's secret as a variable.")
@click.option("--volume", "volumes", metavar="NAME:PATH", multiple=True, callback=_volumes, help="Mount a volume.")
@click.option("-n", "--name", metavar="NAME", help="The job's name in lists.")
@_options.project_option
@click.option("--queue", metavar="NAME", help="The queue to wait in.")
@click.option("--retries", metavar="N", help="How often to try again after a failure.")
@click.option("--array", metavar="RANGE", help="One task for each index, such as 1-100, or 1-100%10 for ten at once.")
@click.option("--frames", metavar="RANGE", help="Render these frames, such as 1-240.")
@click.option("--frames-per-task", metavar="N", help="How many frames one task takes.")
@click.option("--after", metavar="IDS", help="Start once these jobs have succeeded.")
@click.option("--after-failure", metavar="IDS", help="Start once these jobs have failed.")
@click.option("--after-any", metavar="IDS", help="Start once these jobs have ended in any way.")
@click.option("--preemptible", is_flag=True, help="Let more urgent work interrupt the job.")
@click.option("--max-cost", metavar="AMOUNT", help="The most that the job may cost.")
@click.option("--simulate", metavar="TIME", help="Hold simulated nodes this long, and execute nothing.")
@click.option("-d", "--detach", is_flag=True, help="Print the job's id, and do not wait.")
@_options.quote_option
@_options.choice_option
@_options.folder_option
@_options.no_upload_option
@_options.json_option
@_options.config_option
@click.argument("command", metavar="-- COMMAND...", nargs=-1)
def run(
    command: tuple[str, ...], detach: bool, folder: str | None, no_upload: bool, as_json: bool, **options: Any
) -> None:
    """Upload this folder and run a command in it.

    The job's log is shown as it arrives, and its exit code becomes this command's. What .gitignore and .gpuyardignore
    name is not uploaded. One quoted argument with spaces goes to a shell.

    \b
    gpuyard run --gpus 1 -- python train.py --epochs 3
    gpuyard run --gpus 8 --nodes 2 --framework pytorch -- 'make data && torchrun train.py'
    """
    _options.check_upload_options(folder, no_upload)
    if not (command or options["image"] or options["simulate"]):
        raise click.UsageError("Name a command, as in: gpuyard run -- python train.py")
    client = _options.connect()
    implied = folder is None and not no_upload and not options["simulate"]
    order = {key: options.pop(key) for key in ("quote", "option")}
    job = client.submit(_job(command, options), folder=implied_folder(os.curdir) if implied else folder, **order)
    hand_over(client, job, follow=not detach, as_json=as_json)


def _job(command: tuple[str, ...], options: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in options.items() if value or value == ""}
    job: dict[str, Any] = {}
    for key, value in given.items():
        (job.setdefault(SECTIONS[key], {}) if key in SECTIONS else job)[key] = value
    if command:
        is_shell = len(command) == 1 and any(letter.isspace() for letter in command[0])
        job["command"] = command[0] if is_shell else list(command)
    return job
