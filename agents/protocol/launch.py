"""What a node is told about a member that it should run."""

from typing import Literal

from pydantic import Field

from agents.protocol.base import Address, Message, Name, Port

TUNNEL_PORT = 14_789  # UDP. VXLAN's usual port may be in use for the host's own networks.
TUNNEL_INTERFACE = "gang0"
GANG_FOLDER = "/gpuyard/control/gang"
LAUNCHER = "launcher"


class Mount(Message):
    """The folder `root/path` of the host, seen at `target`. `root` is the operator's storage and is never created."""

    name: str
    root: str
    path: str
    target: str
    create: bool = False  # only on first use; later, a missing folder means lost data and fails the start
    read_only: bool = False
    # Set if the folder is encrypted. The key is not part of a launch, which the agent writes to its disk.
    vault: Name | None = None
    quota_bytes: int | None = None  # for a file system that can hold it
    note: str = ""  # for the job's log


class RegistryLogin(Message):
    username: str
    password: str = Field(repr=False)


class SealingKey(Message):
    """32 bytes in hex, for what the node stores of a member's secrets and output. It keeps them only in memory."""

    key: str = Field(pattern="^[0-9a-f]{64}$", repr=False)


class Checkpoint(Message):
    """Attempt N writes to `root/path/N`, which starts as a copy of the newest earlier attempt's folder."""

    root: str | None = None  # None: no storage reaches this node, so the agent uses a folder of its own
    path: str


class Peer(Message):
    name: Name
    # Where the other members reach it. A pod has none until it runs, so its agent gives the name an address then.
    address: Address | Literal[""] = ""
    host_address: Address | Literal[""] = ""


class Tunnel(Message):
    """A VXLAN that only this attempt's members are on."""

    id: int
    mtu: int
    prefix_length: int


class Gang(Message):
    """How the members of a job on several nodes reach each other."""

    peers: list[Peer]  # by rank
    interface: str
    port: int  # the first of those that are free on every member
    tunnel: Tunnel | None = None  # None: they are on their hosts' own network, or are pods
    id: int = 0  # the same for all of an attempt's pods, and for no others
    wants_rdma: bool = False  # these pods' project was granted the hosts' own network, which no pod can have
    # These appear in GANG_FOLDER. The one named LAUNCHER runs after the setup, with the command as its arguments.
    files: dict[Name, str] = Field(default={}, repr=False)


class HealthCheck(Message):
    """Of the port that a member serves. One success makes it healthy, and `failures` in a row unhealthy."""

    path: str | None = None  # None: it need only take a connection
    every_s: float = 2
    timeout_s: float = 5
    failures: int = 3


class Launch(Message):
    """All that a node needs to run one member."""

    job_id: int
    attempt: int
    rank: int
    project: str
    uid: int
    gid: int
    image: str
    registry_login: RegistryLogin | None = None
    registries: list[str] = []  # the only ones that the image may be from, if any
    setup: str = ""
    command: str | list[str] | None = None  # a string goes to `sh -c`; None is the image's own command
    env: dict[str, str] = {}
    secrets: dict[str, str] = Field(default={}, repr=False)  # more variables, masked in the log
    sealing_key: str = Field(default="", repr=False)  # as in `SealingKey`
    mounts: list[Mount] = []
    checkpoint: Checkpoint
    has_upload: bool = False
    gpus: list[str] = []
    cpu_milli: int
    memory_mib: int
    max_processes: int
    time_left_s: float  # from receipt; the agent enforces it, so that the limit holds without the server
    grace_s: float  # between SIGTERM and SIGKILL
    max_output_bytes: int
    max_output_files: int
    simulate_s: float | None = None
    gang: Gang | None = None
    port: Port | None = None  # the one that it serves
    health: HealthCheck | None = None
    authority: str = Field(default="", repr=False)  # in PEM: who vouches for GPUYARD_URL, if it is a private one
    keep_changes: bool = False  # changed files of the working folder are outputs, even beside other outputs
