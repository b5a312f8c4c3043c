"""What each framework needs in order to find its peers: variables, files, and a script that starts the command."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.resources import files

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from agents.protocol import GANG_FOLDER, LAUNCHER, Gang

# Only rank 0 runs the command. The other ranks serve it, and are stopped when it ends.
LED_BY_RANK_0 = ("ray", "mpi")
_HOSTFILE = f"{GANG_FOLDER}/hostfile"


@dataclass(frozen=True, slots=True)
class Seat:
    """One member's place in its gang."""

    gang: Gang
    rank: int
    gpus: int
    cpu_milli: int
    memory_mib: int
    key: bytes = field(repr=False)  # 32 secret bytes, the same for the whole attempt

    @property
    def processes(self) -> int:
        return self.gpus or 1

    @property
    def leader(self) -> str:
        return self.hosts[0]

    @property
    def hosts(self) -> list[str]:
        return [peer.address or peer.name for peer in self.gang.peers]


@dataclass(frozen=True, slots=True)
class Kit:
    variables: dict[str, str] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)


def kit_for(framework: str | None, seat: Seat) -> Kit:
    gang = seat.gang
    variables = {
        "GPUYARD_HOSTS": ",".join(peer.name for peer in gang.peers),
        "GPUYARD_HOSTFILE": _HOSTFILE,
        "GPUYARD_PORT": str(gang.port),
        "GPUYARD_INTERFACE": gang.interface,
        "NCCL_SOCKET_IFNAME": f"={gang.interface}",  # Without the sign it is a prefix.
        "GLOO_SOCKET_IFNAME": gang.interface,
        "TP_SOCKET_IFNAME": gang.interface,
    }
    if address := gang.peers[seat.rank].address:  # A pod is told by its cluster.
        variables["GPUYARD_ADDRESS"] = address
    hostfile = "".join(f"{peer.name} slots={seat.processes}\n" for peer in gang.peers)
    own = _KITS[framework](seat) if framework else Kit()
    return Kit(variables | own.variables, own.secrets, {"hostfile": hostfile} | own.files)


def kit_for_one_node(framework: str | None, gpus: int) -> Kit:
    """On one node the other frameworks find their GPUs by themselves; torchrun would start a single process."""
    if framework not in ("pytorch", "deepspeed"):
        return Kit()
    return Kit({"PET_NNODES": "1", "PET_NODE_RANK": "0", "PET_NPROC_PER_NODE": str(gpus or 1)})


def _pytorch(seat: Seat) -> Kit:
    nodes = len(seat.gang.peers)
    shared = {"NODE_RANK": seat.rank, "MASTER_ADDR": seat.leader, "MASTER_PORT": seat.gang.port}
    for_torchrun = shared | {"NNODES": nodes, "NPROC_PER_NODE": seat.processes}
    variables = shared | {f"PET_{name}": value for name, value in for_torchrun.items()}
    if seat.processes == 1:  # Then a plain `python train.py` will do as well.
        variables |= {"RANK": seat.rank, "LOCAL_RANK": 0, "WORLD_SIZE": nodes}
    return Kit({name: str(value) for name, value in variables.items()})


def _deepspeed(seat: Seat) -> Kit:
    return Kit(_pytorch(seat).variables, files={LAUNCHER: _script("deepspeed"), "deepspeed": _script("deepspeed-shim")})


def _tensorflow(seat: Seat) -> Kit:
    workers = [f"{host}:{seat.gang.port}" for host in seat.hosts]
    config = {"cluster": {"worker": workers}, "task": {"type": "worker", "index": seat.rank}}
    return Kit({"TF_CONFIG": json.dumps(config, separators=(",", ":"))})


def _ray(seat: Seat) -> Kit:
    variables = {
        "RAY_ADDRESS": f"{seat.leader}:{seat.gang.port}",
        "RAY_AUTH_MODE": "token",
        "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",  # Workers would hold their GPUs waiting for a head that is gone.
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    # Ray would count the host's resources, not the job's.
    store_bytes = max(80, seat.memory_mib * 3 // 10) * 2**20
    sizes = f"--num-cpus={math.ceil(seat.cpu_milli / 1000)} --num-gpus={seat.gpus} --object-store-memory={store_bytes}"
    return Kit(variables, {"RAY_AUTH_TOKEN": seat.key.hex()}, {LAUNCHER: f"sizes='{sizes}'\n{_script('ray')}"})


def _mpi(seat: Seat) -> Kit:
    key = Ed25519PrivateKey.from_private_bytes(seat.key)
    interface = seat.gang.interface
    variables = {
        "OMPI_MCA_btl_tcp_if_include": interface,
        # Open MPI 4. A job's CPUs are a quota, so binding would put all jobs on the same cores.
        "OMPI_MCA_orte_default_hostfile": _HOSTFILE,
        "OMPI_MCA_oob_tcp_if_include": interface,
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        # Open MPI 5
        "PRTE_MCA_prte_default_hostfile": _HOSTFILE,
        "PRTE_MCA_prte_if_include": interface,
        "PRTE_MCA_hwloc_default_binding_policy": "none",
        # MPICH
        "HYDRA_HOST_FILE": f"{_HOSTFILE}.hydra",
        "HYDRA_IFACE": interface,
    }
    return Kit(
        variables,
        files={
            LAUNCHER: _script("mpi"),
            "hostfile.hydra": "".join(f"{peer.name}:{seat.processes}\n" for peer in seat.gang.peers),
            "key": key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode(),
            "key.pub": key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode() + "\n",
        },
    )


def notebook_command(command: str | list[str] | None) -> list[str]:
    """A notebook's own command, if it has one, runs with Jupyter's settings in place."""
    own = ["/bin/sh", "-c", command] if isinstance(command, str) else command or []
    return ["/bin/sh", "-c", _script("notebook"), "sh", *own]


def _script(name: str) -> str:
    return files(__name__).joinpath(f"{name}.sh").read_text(encoding="utf-8")


_KITS: dict[str, Callable[[Seat], Kit]] = {
    "pytorch": _pytorch,
    "deepspeed": _deepspeed,
    "tensorflow": _tensorflow,
    "ray": _ray,
    "mpi": _mpi,
}
