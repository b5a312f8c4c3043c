"""The `gpuyard-agent` command."""

import logging
import re
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click
from pydantic import TypeAdapter, ValidationError

from agents import journal, service
from agents.cli_parts import checked_url, leave, own_address, show_verdicts
from agents.doctor import examine
from agents.enrolment import enrol_with
from agents.errors import AgentError
from agents.moving import broker_fault, moved
from agents.options import Options
from agents.probes.inventory import take_inventory
from agents.probes.nvml import Nvml
from agents.protocol import DOOR_PORT, NAME_PATTERN, Credentials, Inventory, Name
from agents.runtimes.kubernetes.command import kubernetes
from agents.state import CREDENTIALS_FILE, default_folder, load_credentials, lock_folder, save_credentials
from agents.trust import choose_authority

state_option = click.option(
    "--state",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=default_folder,
    help="The folder for credentials and running jobs.  [default: /var/lib/gpuyard-agent for root, "
    "else ~/.local/state/gpuyard-agent]",
)
runtime_option = click.option(
    "--runtime",
    type=click.Choice(["auto", "docker", "process"]),
    default="auto",
    show_default=True,
    help="auto is Docker where an engine answers, else plain processes, which are not isolated.",
)
server_option = click.option("--server", required=True, metavar="URL", help="The portal's address.")
token_option = click.option(
    "--token", required=True, envvar="GPUYARD_ENROLMENT_TOKEN", show_envvar=True, help="A one-time enrolment token."
)
name_option = click.option("--name", help="The node's name.  [default: the host's name]")
fingerprint_option = click.option(
    "--ca-fingerprint", metavar="SHA256", help="Trust the server's private authority, if it has this fingerprint."
)
ca_file_option = click.option(
    "--ca-file", type=click.Path(path_type=Path), metavar="FILE", help="Trust the authority whose certificate this is."
)


def _label(context: click.Context, option: click.Parameter, text: str) -> str:
    if len(text) > 200 or not text.isprintable():
        raise click.BadParameter("It must be one line of at most 200 characters.")
    return text.strip()


def _metrics_url(context: click.Context, option: click.Parameter, text: str) -> str:
    url = text and checked_url(text, "--dcgm", "http://localhost:9400/metrics")
    return f"{url}/metrics" if url and not urlsplit(url).path else url


def host_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds an option, and a variable GPUYARD_AGENT_..., for each field of `Options`."""

    def option(name: str, **settings: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
        variable = "GPUYARD_AGENT_" + name.upper().replace("-", "_")
        return click.option(f"--{name}", envvar=variable, show_envvar=True, **settings)

    for decorate in (
        option("address", default="", callback=own_address, help="Where other hosts reach this one, in IPv4."),
        option(
            "door-port",
            type=click.IntRange(0, 65_535),
            default=0,
            metavar="PORT",
            help=f"Where the server reaches this host's jobs.  [default: {DOOR_PORT}, or any if that is taken]",
        ),
        option(
            "max-scratch",
            type=click.IntRange(0),
            default=0,
            metavar="GIB",
            help="Stop a job that writes more to this host's own disk.  [default: half of that disk]",
        ),
        option(
            "keep-images",
            type=click.IntRange(0),
            default=Options.keep_images,
            show_default=True,
            metavar="DAYS",
            help="Remove a pulled image that is unused for so long. 0 removes none.",
        ),
        option(
            "no-firewall", is_flag=True, help="Let jobs reach all that this host does, and take none with a policy."
        ),
        option("rdma", is_flag=True, help="Give jobs this host's InfiniBand and RoCE adapters."),
        option("cdi", is_flag=True, help="Attach GPUs through CDI, instead of NVIDIA's hook."),
        option("allow-process", multiple=True, metavar="NAME", help="A program that may use a GPU beside the jobs."),
        option(
            "min-free-disk",
            type=click.IntRange(0),
            default=Options.min_free_disk,
            show_default=True,
            metavar="GIB",
            help="With less room, the host takes no job.",
        ),
        option("dcgm", default="", callback=_metrics_url, metavar="URL", help="This host's dcgm-exporter."),
        option("fabric", default="", callback=_label, help="The same for all hosts on one fast network."),
        option("rack", default="", callback=_label, help="The rack that this host stands in."),
    ):
        command = decorate(command)
    return command


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except AgentError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands)
@click.option(
    "--log-format",
    type=click.Choice(journal.FORMATS, case_sensitive=False),
    default="text",
    envvar="GPUYARD_LOG_FORMAT",
    show_default=True,
    show_envvar=True,
    help="Of the agent's own log.",
)
def main(log_format: str) -> None:
    """Runs GPUyard's jobs on this host, or in a Kubernetes cluster."""
    stderr = logging.StreamHandler()
    stderr.setFormatter(journal.Formatter(log_format))
    logging.basicConfig(handlers=[stderr], level=logging.WARNING)
    if log_format == "json":
        journal.log_crashes()
    logging.getLogger("agents").setLevel(logging.INFO)
    logging.getLogger("urllib3").setLevel(logging.ERROR)


main.add_command(kubernetes)


@main.command()
@server_option
@token_option
@fingerprint_option
@ca_file_option
@name_option
@state_option
@runtime_option
@host_options
def join(
    server: str,
    token: str,
    ca_fingerprint: str | None,
    ca_file: Path | None,
    name: str | None,
    state: Path,
    runtime: str,
    **options: Any,
) -> None:
    """Enrol this host, unless it is enrolled, and run its jobs."""
    lock_folder(state)
    service.choose_runtime(runtime)  # A missing engine should not cost the token.
    service.run_host(
        state, _enrol_once(server, token, name, state, ca_fingerprint, ca_file), runtime, Options(**options)
    )
    leave()


@main.command()
@server_option
@token_option
@fingerprint_option
@ca_file_option
@name_option
@state_option
def enrol(
    server: str, token: str, ca_fingerprint: str | None, ca_file: Path | None, name: str | None, state: Path
) -> None:
    """Enrol this host and save its credentials."""
    lock_folder(state)
    _enrol_once(server, token, name, state, ca_fingerprint, ca_file)


@main.command()
@server_option
@fingerprint_option
@ca_file_option
@state_option
def move(server: str, ca_fingerprint: str | None, ca_file: Path | None, state: Path) -> None:
    """Follow the server to a new address or authority, as when it turns on TLS.

    Stop the agent first, and start it afterwards. Its jobs run on meanwhile.
    """
    lock_folder(state)
    url, saved = checked_url(server), load_credentials(state)
    credentials = moved(saved, url, choose_authority(url, ca_fingerprint, ca_file))
    save_credentials(state, credentials)
    click.echo(f"{credentials.name} now uses {url}.")
    if fault := broker_fault(credentials):
        click.echo(f"Redis cannot be reached, so jobs will start and stop up to 5 s late: {fault}", err=True)


@main.command()
@state_option
@runtime_option
@host_options
def run(state: Path, runtime: str, **options: Any) -> None:
    """Run jobs with the saved credentials."""
    lock_folder(state)
    service.run_host(state, load_credentials(state), runtime, Options(**options))
    leave()


@main.command()
@state_option
@click.option(
    "--nodes",
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A JSON object that gives each node's inventory by its name.",
)
@click.option("--demo", is_flag=True, help="Make up readings, logs and a few faults, as the demo needs.")
def fleet(state: Path, nodes: Path, demo: bool) -> None:
    """Speak for many simulated nodes."""
    inventories = _read_fleet(nodes)
    lock_folder(state)
    service.run_fleet(state, load_credentials(state), inventories, demo=demo)
    leave()


@main.command()
@runtime_option
@host_options
def probe(runtime: str, **options: Any) -> None:
    """Print this host's runtime, CPUs, memory and GPUs as JSON."""
    nvml = Nvml()
    inventory = take_inventory(service.choose_runtime(runtime), Options(**options), nvml, nvml.cards())
    click.echo(inventory.model_dump_json(indent=2))


@main.command()
@click.option("--server", metavar="URL", help="The portal's address.  [default: the one that this host has joined]")
@state_option
@host_options
def doctor(server: str | None, state: Path, **options: Any) -> None:
    """Check this host, and say how to fix each problem.

    Give it the options that the agent runs with. It exits with 1 on a problem, but not on a warning.
    """
    show_verdicts(examine(state, checked_url(server) if server else None, Options(**options)))


def _enrol_once(
    url: str, token: str, name: str | None, state: Path, fingerprint: str | None, ca_file: Path | None
) -> Credentials:
    url = checked_url(url)
    if (state / CREDENTIALS_FILE).exists():
        saved = load_credentials(state)
        if saved.server.rstrip("/") != url or name not in (None, saved.name):
            raise AgentError(
                f"{state} belongs to the node {saved.name} of {saved.server}. "
                f"Give another --state, or remove {CREDENTIALS_FILE} there to enrol afresh. "
                "If only the server's address has changed, run `gpuyard-agent move`."
            )
        click.echo(f"This host is already enrolled as {saved.name}.")
        return saved
    name = name or socket.gethostname()
    if not re.fullmatch(NAME_PATTERN, name):
        raise AgentError(f"{name!r} cannot name a node. Give a --name of letters, digits, '.', '_' and '-'.")
    credentials = enrol_with(url, token, name, fingerprint, ca_file)
    save_credentials(state, credentials)
    click.echo(f"Enrolled as {credentials.name}.")
    return credentials


def _read_fleet(path: Path) -> dict[str, Inventory]:
    try:
        inventories = TypeAdapter(dict[Name, Inventory]).validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        raise AgentError(f"{path} is not a list of nodes. At {place}: {first['msg']}.") from None
    if not inventories:
        raise AgentError(f"{path} lists no node.")
    for name, inventory in inventories.items():
        if inventory.runtime != "simulated":
            raise AgentError(f"{path}: the runtime of {name} must be 'simulated'.")
    return inventories
