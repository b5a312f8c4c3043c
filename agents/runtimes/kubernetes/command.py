"""`gpuyard-agent kubernetes`. The Kubernetes client is slow to import, so that waits until the command runs."""

import re
from collections.abc import Callable
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

import click

from agents.cli_parts import checked_url, leave, own_address, show_verdicts
from agents.protocol import DOOR_PORT
from agents.runtimes.kubernetes.options import ClusterOptions
from agents.runtimes.kubernetes.selectors import Selector, Toleration
from agents.state import default_folder, lock_folder

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _option(name: str, help_text: str, check: Callable[[Any], Any] | None = None, **settings: Any) -> Decorator:
    def checked(context: click.Context, option: click.Parameter, value: Any) -> Any:
        try:
            return check(value) if check else value
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    if default := getattr(ClusterOptions, name.replace("-", "_"), ""):
        settings |= {"default": default, "show_default": True}
    elif not settings.keys() & {"multiple", "is_flag"}:
        settings.setdefault("default", "")
    settings.setdefault("envvar", "GPUYARD_AGENT_" + name.upper().replace("-", "_"))
    settings.setdefault("callback", checked)
    return click.option(f"--{name}", help=help_text, show_envvar=True, **settings)


def _namespace(text: str) -> str:
    if not re.fullmatch(r"gpuyard(-[a-z0-9-]{0,7}[a-z0-9])?", text):
        raise ValueError("It must be gpuyard, or gpuyard- and up to 8 small letters, digits and hyphens.")
    return text


def _selector(text: str) -> str:
    Selector(text)
    return text.strip()


def _tolerations(texts: tuple[str, ...]) -> tuple[Toleration, ...]:
    return tuple(Toleration.parse(one) for text in texts for one in text.split(",") if one.strip())


def _advertised(text: str) -> str:
    address, colon, port = text.strip().partition(":")
    try:
        if not text or (IPv4Address(address) and (not colon or 0 < int(port) < 2**16)):
            return text.strip()
    except ValueError:
        pass
    raise ValueError("It must be an IPv4 address, with a port if that differs, as in 10.0.0.5:30790.")


@click.command()
@_option("server", "The portal's address.  [default: the one that it has joined]", metavar="URL")
@_option("token", "A one-time enrolment token, for the first start.", envvar="GPUYARD_ENROLMENT_TOKEN")
@_option("ca-fingerprint", "Trust the server's private authority, if it has this fingerprint.", metavar="SHA256")
@_option("ca-file", "Trust the authority whose certificate this is.", metavar="FILE")
@_option("name", "The cluster's name, if the token is for no particular one.", default="kubernetes", show_default=True)
@_option("state", "A folder of its own.  [default: `kubernetes` in a host's state folder]", metavar="FOLDER")
@_option("kubeconfig", "[default: $KUBECONFIG, else its pod's service account, else ~/.kube/config]", metavar="FILE")
@_option("context", "The kubeconfig's context.  [default: its current one]", metavar="NAME")
@_option("namespace", "Its own, and the first part of each project's.", _namespace, metavar="NAME")
@_option("node-selector", "Use only the nodes with these labels, as in pool=gpu.", _selector, metavar="SELECTOR")
@_option("tolerate", "Use nodes with this taint too.", _tolerations, multiple=True, metavar="KEY[=VALUE][:EFFECT]")
@_option("rack-label", "The node label that names its rack.", metavar="LABEL")
@_option("fabric-label", "The node label that is the same on one fast network.", metavar="LABEL")
@_option("exporter-namespace", "Where a dcgm-exporter is believed.", multiple=True, metavar="NAME")
@_option("exporter-selector", "Its pods' labels.  [default: those of NVIDIA's charts]", _selector, metavar="SELECTOR")
@_option("exporter-port", "Its port.", type=click.IntRange(1, 65_535), metavar="PORT")
@_option("address", "The address of its own on which its door listens.", callback=own_address, metavar="IPV4")
@_option(
    "door-port",
    f"Where the server reaches jobs.  [default: {DOOR_PORT}, or any if that is taken]",
    type=click.IntRange(0, 65_535),
    default=0,
    metavar="PORT",
)
@_option("advertise", "Where the server finds that door, as behind a Service.", _advertised, metavar="IPV4[:PORT]")
@_option("storage", "A storage that it mounts, and the class of its claims.", multiple=True, metavar="PATH=CLASS")
@_option("enforces-policies", "The cluster's network enforces NetworkPolicy.", is_flag=True)
@_option("helper-image", "A static busybox, which runs beside each job.", metavar="IMAGE")
@_option("runtime-class", "The RuntimeClass of jobs' pods, such as nvidia.", metavar="NAME")
@_option("always-pull", "Ask the registry at each start, so that no project runs another's image.", is_flag=True)
@_option(
    "max-scratch",
    "Stop a job that writes more to its node's disk.  [default: half of that disk]",
    type=click.FloatRange(0, 2**20),
    default=0,
    metavar="GIB",
)
@_option("rdma-resource", "The resource that gives a gang's members RDMA, such as rdma/hca.", metavar="NAME")
@click.option("--check", is_flag=True, help="Only check the connection, rights and nodes. Exits with 1 on a problem.")
def kubernetes(
    server: str, token: str, ca_fingerprint: str, ca_file: str, name: str, state: str, check: bool, **options: Any
) -> None:
    """Run jobs as pods, on all the nodes of a Kubernetes cluster."""
    from agents.runtimes.kubernetes.doctor import examine
    from agents.runtimes.kubernetes.enrolment import Joining
    from agents.runtimes.kubernetes.service import run_cluster

    url, folder = server and checked_url(server), Path(state or default_folder() / "kubernetes").resolve()
    if check:
        show_verdicts(examine(folder, url, ClusterOptions(**options)))
        return
    lock_folder(folder)
    joining = Joining(url, token, name, ca_fingerprint or None, Path(ca_file) if ca_file else None)
    leave(0 if run_cluster(folder, joining, ClusterOptions(**options)) else 1)
