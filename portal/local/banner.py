"""What a person needs to know once the stack is up."""

import shlex
import sys
from collections import Counter
from pathlib import Path

from agents.protocol import Inventory
from portal.local.address import Address
from portal.local.certificates import Certificates
from portal.local.data_folder import DataFolder
from portal.local.handover import BootstrapReply
from projects.authority import fingerprint
from projects.wording import counted


def compose(
    address: Address,
    data: DataFolder,
    reply: BootstrapReply,
    *,
    host: Inventory,
    simulated_nodes: int,
    gateway: str,
    certificates: Certificates | None = None,
) -> str:
    reset = f"GPUYARD_DATA_DIR={_typed(data.path)} {_command('gpuyard-server')} changepassword {reply.username}"
    others = ", ".join(reply.demo_users)
    simulated = f"{counted(simulated_nodes, 'node')}, only for jobs that say `simulate`"
    facts = {
        "Address": address.public_url,
        "User": reply.username,
        "Password": reply.password or f"the one that you set. To reset it: {reset}",
        "Demo": f"{others} started with the same password. All their work is simulated" if others else "",
        **(_tls_facts(certificates) if certificates else {}),
        "Gateway": gateway or "none, so there are no services or notebooks. See the message above",
        "This host": f"{_hardware(host)}; {host.runtime} runtime",
        "Simulated": simulated if simulated_nodes else "",
        "Logs": _typed(data / "logs"),
    }
    lines = ["", "GPUyard is ready.", ""]
    lines += [f"  {name + ':':<11}{value}" for name, value in facts.items() if value]
    lines += ["", "To run a job from another terminal:", ""]
    lines += [f"  export GPUYARD_CONFIG={_typed(data / 'client.toml')}"]
    lines += [f"  {_command('gpuyard')} run -- python train.py", ""]
    if host.runtime == "process":
        lines += [
            "Warning: jobs are not isolated. They run as plain processes, and can read this machine's files.",
            "Let only people whom you trust sign in, or start with a Docker engine running.",
            "",
        ]
    if not (address.ip.is_loopback or certificates):
        lines += [
            "WARNING: other machines can connect, and nothing is encrypted. Whoever can listen on this network reads",
            "passwords, tokens, jobs' secrets, code and logs, requests to services, and hosts' passwords for Redis.",
            "Start with --tls to encrypt all of it.",
            "",
        ]
    elif gateway and not address.ip.is_loopback and certificates and not certificates.has_names_for_jobs:
        lines += [
            "To open notebooks in other machines' browsers, set GPUYARD_GATEWAY_DOMAIN or GPUYARD_GATEWAY_HOST.",
            "",
        ]
    return "\n".join([*lines, "Press Ctrl-C to stop."])


def _tls_facts(certificates: Certificates) -> dict[str, str]:
    identity = certificates.public
    source = _typed(file) if (file := certificates.choice.certificate) else "the built-in authority, which renews it"
    facts = {"TLS": f"a certificate until {identity.expires_at:%Y-%m-%d}, from {source}"}
    if identity.authority:
        facts["Authority"] = f"{_typed(Path(certificates.ca_file))}, for your browser to trust"
        facts["Authority"] += f"\n{'':13}fingerprint {fingerprint(identity.authority)}"
    return facts


def _hardware(host: Inventory) -> str:
    gpus = [f"{count} x {model}" for model, count in Counter(gpu.model for gpu in host.gpus).items()]
    return ", ".join([f"{host.cpu_milli / 1000:g} CPUs", f"{host.memory_mib / 1024:.0f} GiB", *(gpus or ["no GPU"])])


def _command(name: str) -> str:
    return _typed(Path(sys.executable).with_name(name))


def _typed(path: Path) -> str:
    return shlex.quote(str(path))
