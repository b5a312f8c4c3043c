"""`gpuyard-agent doctor`: checks a host without changing it, and says how to fix what is wrong."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Literal

import urllib3

from agents.errors import AgentError
from agents.health.gpus import Heat, memory_faults
from agents.health.host import Disks
from agents.moving import broker_fault
from agents.options import Options
from agents.probes import rdma, toolkit
from agents.probes.dcgm import Exporter
from agents.probes.host import text_of
from agents.probes.nvml import Card, Nvml
from agents.probes.uplink import find_uplink
from agents.protocol import TUNNEL_PORT, URL_PREFIX, Credentials
from agents.runtimes.docker.engine import ENGINE_ERRORS, connect, explain
from agents.runtimes.docker.host_programs import HOST_PATH
from agents.state import CREDENTIALS_FILE, load_credentials
from agents.trust import ADVICE, tls_context

PCI_DEVICES = Path("/sys/bus/pci/devices")
MAX_CLOCK_SKEW_S = 30
TIMEOUT_S = 10
_DRIVER_FOR_CUDA_12 = 525
_TOOLKIT_WITHOUT_ESCAPE = [1, 17, 8]


@dataclass(frozen=True)
class Verdict:
    subject: str
    level: Literal["ok", "warning", "problem"]
    finding: str
    fix: str = ""


def examine(state: Path, server: str | None, options: Options) -> Iterator[Verdict]:
    nvml = Nvml()
    cards = nvml.cards()
    yield from _driver(nvml, cards)
    if cards:
        yield _toolkit(cards, options)
    folders = [next(folder for folder in (state, *state.parents) if os.path.exists(folder))]
    yield from _engine(folders, options)
    yield _disk(folders, options)
    yield from _rdma(options)
    if options.dcgm:
        yield _exporter(options.dcgm)
    yield from _control_plane(state, server, options)


def _driver(nvml: Nvml, cards: list[Card]) -> Iterator[Verdict]:
    if not nvml.is_open:
        if nvml.trouble:
            fix = "Restart the host if the driver was just upgraded. Otherwise run `modprobe nvidia`, and read `dmesg`."
            yield Verdict("Driver", "problem", f"NVIDIA's driver does not answer: {nvml.trouble.rstrip('.')}.", fix)
        elif _has_nvidia_card():
            fix = "Install NVIDIA's driver, with its library libnvidia-ml.so.1."
            yield Verdict("Driver", "problem", "This host has an NVIDIA card, and no driver for it.", fix)
        else:
            yield Verdict("Driver", "ok", "There is no NVIDIA card or driver, so this host is a CPU node.")
        return
    version = nvml.driver_version()
    finding, branch = f"Version {version}, for CUDA up to {nvml.cuda_version()}.", version.partition(".")[0]
    if branch.isdecimal() and int(branch) < _DRIVER_FOR_CUDA_12:
        yield Verdict("Driver", "warning", finding, f"Images for CUDA 12 need driver {_DRIVER_FOR_CUDA_12} or newer.")
    else:
        yield Verdict("Driver", "ok", finding)
    for index in sorted(set(range(nvml.count())) - {card.index for card in cards}):
        yield Verdict(
            "GPUs", "problem", f"GPU {index} does not answer.", "Restart the host, and look for XIDs in `dmesg`."
        )
    for card in cards:
        for fault in (*memory_faults(card), *Heat().faults(card)):
            finding, _, fix = fault.detail.partition(". ")
            yield Verdict("GPUs", "problem", f"GPU {card.index}: {finding}.", fix)
        if not card.devices:
            fix = "Give it a layout under MIG re-cuts in the admin, or turn MIG off."
            yield Verdict("GPUs", "warning", f"GPU {card.index} is in MIG mode, and has no slice.", fix)
    yield Verdict(
        "GPUs", "ok", f"Answering: {len(cards)}, of {', '.join(sorted({card.model for card in cards})) or 'no model'}."
    )


def _has_nvidia_card() -> bool:
    return any(
        text_of(device / "vendor").strip() == "0x10de" and text_of(device / "class").startswith("0x03")
        for device in PCI_DEVICES.glob("*")
    )


def _toolkit(cards: list[Card], options: Options) -> Verdict:
    if options.cdi:
        specs = "".join(map(text_of, toolkit.cdi_specs()))
        if unlisted := [device.uuid for card in cards for device in card.devices if device.uuid not in specs]:
            fix = "Run `nvidia-ctk cdi generate --output=/var/run/cdi/nvidia.yaml`."
            return Verdict("Toolkit", "problem", f"No CDI specification lists {unlisted[0]}.", fix)
    elif not shutil.which(toolkit.HOOK):
        fix = "Install the package nvidia-container-toolkit, and restart Docker."
        return Verdict(
            "Toolkit", "problem", "NVIDIA's Container Toolkit is missing, so no container can get a GPU.", fix
        )
    version = toolkit.version()
    if version and [int(number) for number in re.findall(r"\d+", version)] < _TOOLKIT_WITHOUT_ESCAPE:
        finding = f"Version {version} may let a job's image take over the host (CVE-2025-23266 and others)."
        return Verdict("Toolkit", "warning", finding, "Install the latest nvidia-container-toolkit, 1.17.8 or newer.")
    return Verdict("Toolkit", "ok", f"Version {version or 'unknown'}.")


def _engine(folders: list[Path], options: Options) -> Iterator[Verdict]:
    """Adds the engine's folder to `folders`."""
    try:
        with connect(TIMEOUT_S) as api:
            facts = api.info()
    except AgentError as error:
        finding, _, fix = str(error).partition(". ")
        yield Verdict("Engine", "problem", f"{finding}.", fix)
        return
    except ENGINE_ERRORS as error:
        yield Verdict("Engine", "problem", f"Docker does not describe itself: {explain(error)}.", "Restart it.")
        return
    folders.append(Path(facts.get("DockerRootDir", "/")))
    yield Verdict("Engine", "ok", f"Docker {facts.get('ServerVersion')}.")
    if not facts.get("MemoryLimit"):
        fix = "Turn on the kernel's memory control group, with cgroup_enable=memory."
        yield Verdict("Engine", "problem", "It cannot limit a job's memory.", fix)
    if not facts.get("LiveRestoreEnabled"):
        fix = 'Set "live-restore": true in /etc/docker/daemon.json, and reload Docker.'
        yield Verdict("Engine", "warning", "Restarting it would stop every job.", fix)
    yield _firewall(options)


def _firewall(options: Options) -> Verdict:
    if options.no_firewall:
        return Verdict("Firewall", "warning", "Jobs reach all that this host does.", "Leave out --no-firewall.")
    for program in ("iptables-restore", "ip6tables-restore"):
        if not shutil.which(program, path=HOST_PATH):
            fix = "Install iptables, or give --no-firewall to run jobs unfiltered."
            return Verdict("Firewall", "problem", f"There is no {program}, so no job would run.", fix)
    return Verdict("Firewall", "ok", "iptables is installed.")


def _disk(folders: list[Path], options: Options) -> Verdict:
    for fault in Disks(folders, options.min_free_disk * 1024).faults():
        finding, _, fix = fault.detail.rpartition(". ")
        return Verdict("Disk", "problem", f"{finding}.", fix)
    if not os.access(folders[0], os.W_OK):
        return Verdict("Disk", "problem", f"This user cannot write to {folders[0]}.", "Give another --state.")
    return Verdict("Disk", "ok", f"At least {options.min_free_disk} GiB are free.")


def _rdma(options: Options) -> Iterator[Verdict]:
    ports = rdma.find_ports()
    active = ", ".join(port.name for port in ports if port.active)
    if not options.rdma:
        if active:
            yield Verdict("RDMA", "warning", f"Jobs cannot use {active}, so NCCL falls back to TCP.", "Add --rdma.")
    elif not rdma.device_files():
        fix = "Install rdma-core, and run `modprobe ib_uverbs`."
        yield Verdict("RDMA", "problem", f"There is no device in {rdma.DEVICES}.", fix)
    elif not active:
        yield Verdict(
            "RDMA", "problem", "No port is active.", "Check the cables and the subnet manager, with `ibstat`."
        )
    else:
        yield Verdict("RDMA", "ok", f"Active: {active}.")


def _exporter(url: str) -> Verdict:
    try:
        Exporter(url).scrape()
    except AgentError as error:
        return Verdict("Exporter", "warning", str(error), "Start dcgm-exporter, or correct --dcgm.")
    return Verdict("Exporter", "ok", f"{url} gives readings.")


def _control_plane(state: Path, url: str | None, options: Options) -> Iterator[Verdict]:
    credentials = None
    if os.path.exists(state / CREDENTIALS_FILE):
        try:
            credentials = load_credentials(state)
        except AgentError as error:
            finding, _, fix = str(error).partition(". ")
            yield Verdict("Enrolment", "problem", f"{finding.rstrip('.')}.", fix or "Run this as the agent's user.")
    if credentials and url not in (None, credentials.server):
        credentials = None  # The token is for its own server alone.
    if url := url or (credentials.server if credentials else None):
        yield from check_server(url, credentials)
    else:
        fix = "Give --server URL, or the --state of an agent that has joined."
        yield Verdict("Server", "warning", "This host is not enrolled, so the server and the clock are unchecked.", fix)
    if credentials:
        yield check_broker(credentials)
    yield _network(options, url or "")


def _network(options: Options, server: str) -> Verdict:
    if missing := [name for name in ("ip", "bridge", "iptables") if not shutil.which(name, path=HOST_PATH)]:
        finding = f"Jobs on several hosts cannot start here without {', '.join(missing)}."
        return Verdict("Network", "warning", finding, "Install iproute2 and iptables.")
    if (uplink := find_uplink(options.address, server)) is None:
        return Verdict("Network", "warning", "Jobs on several hosts have no address here.", "Give --address.")
    return Verdict("Network", "ok", f"Other hosts must reach UDP port {TUNNEL_PORT} of {uplink.address}.")


def check_server(url: str, credentials: Credentials | None) -> Iterator[Verdict]:
    headers = {"Authorization": f"Bearer {credentials.token}"} if credentials else {}
    try:
        # An empty sync changes nothing. It is refused as invalid, unless the token is refused first.
        reply = urllib3.PoolManager(ssl_context=tls_context(credentials.authority if credentials else "")).request(
            "POST", f"{url}{URL_PREFIX}/sync", json={}, headers=headers, retries=False, timeout=TIMEOUT_S
        )
    except urllib3.exceptions.SSLError as error:
        fix = f"Run `gpuyard-agent {'move' if credentials else 'join'}`. {ADVICE}"
        yield Verdict("Server", "problem", f"No secure connection to {url}: {error}", fix)
        return
    except urllib3.exceptions.HTTPError as error:
        fix = "Check the address, DNS and the firewall. A trial stack needs `./run --listen`."
        yield Verdict("Server", "problem", f"Cannot reach {url}: {error.__cause__ or error}", fix)
        return
    if reply.status not in (400, 401) or b'"code"' not in reply.data:
        fix = "Give the portal's own address, and check its proxy and its allowed hosts."
        yield Verdict("Server", "problem", f"{url} answered {reply.status}, and not as GPUyard does.", fix)
    elif credentials and reply.status == 401:
        fix = f"Remove {CREDENTIALS_FILE} from the state folder, and join with a new token."
        yield Verdict("Server", "problem", f"{url} refuses this host's token.", fix)
    else:
        yield Verdict(
            "Server", "ok", f"{url} answers" + (f", and knows this host as {credentials.name}." if credentials else ".")
        )
    yield _clock(reply.headers.get("Date", ""))


def _clock(servers_date: str) -> Verdict:
    fix = "Keep both in step, as with `timedatectl set-ntp true`."
    try:
        ahead_s = time.time() - parsedate_to_datetime(servers_date).timestamp()
    except ValueError:
        return Verdict("Clock", "warning", "The server does not tell its time.", fix)
    if abs(ahead_s) > MAX_CLOCK_SKEW_S:
        way = "ahead of" if ahead_s > 0 else "behind"
        return Verdict("Clock", "problem", f"It is {abs(ahead_s):,.0f} s {way} the server's.", fix)
    return Verdict("Clock", "ok", f"It is within {MAX_CLOCK_SKEW_S} s of the server's.")


def check_broker(credentials: Credentials) -> Verdict:
    if error := broker_fault(credentials):
        fix = "Open its port to this host, and check GPUYARD_AGENT_REDIS_ADDRESS on the server."
        return Verdict("Redis", "warning", f"Jobs will start and stop up to 5 s late. {error}", fix)
    return Verdict("Redis", "ok", "It accepts this host's user.")
