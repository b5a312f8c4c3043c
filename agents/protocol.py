"""The messages between an agent and the server. docs/agent-protocol.md describes the exchange.

Both sides ignore fields that they do not know, and a new field needs a default, so that versions can differ.
"""

import struct
from enum import IntEnum, StrEnum
from ipaddress import IPv4Address
from typing import Annotated, Literal
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

VERSION = 1
URL_PREFIX = "/agent/v1"
SYNC_TASK = "agents.sync"  # Its one argument is the name of the node that should sync now.

MAX_MESSAGE_BYTES = 8 * 2**20
MAX_SLICES = 16
MAX_LINE_CHARS = 65_536
MAX_BATCH_LINES = 5_000
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"

TUNNEL_PORT = 14_789  # UDP. VXLAN's usual port may be in use for the host's own networks.
TUNNEL_INTERFACE = "gang0"
GANG_FOLDER = "/gpuyard/control/gang"
LAUNCHER = "launcher"

DOOR_PORT = 14_790  # TCP
SESSION_NAME = "session"
FRAME_HEAD = struct.Struct(">BI")  # a frame's channel and length
MAX_FRAME_BYTES = 2**20


def _storable(text: str) -> str:
    # PostgreSQL's text cannot hold NUL.
    return text.replace("\0", "\ufffd")


Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Label = Annotated[str, Field(max_length=200), AfterValidator(_storable)]
Sentence = Annotated[str, Field(max_length=2_000), AfterValidator(_storable)]
LineText = Annotated[str, Field(max_length=MAX_LINE_CHARS), AfterValidator(_storable)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Total = Annotated[int, Field(ge=0, lt=2**64)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Port = Annotated[int, Field(ge=1, le=65_535)]
Link = Annotated[str, Field(pattern=r"^(|X|NV[0-9]{1,3}|PIX|PXB|PHB|NODE|SYS)$")]
Address = Annotated[str, AfterValidator(lambda text: str(IPv4Address(text)))]
RuntimeName = Literal["docker", "process", "simulated"]
Stream = Literal["stdout", "stderr", "system"]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False)


class EnrolRequest(Message):
    token: Label = Field(repr=False)
    name: Name


class Credentials(Message):
    """What enrolment gives, once. The agent keeps it as `credentials.json` in its state folder."""

    name: Name
    server: str
    token: str = Field(repr=False)
    broker_url: str = Field(repr=False)
    key_prefix: str
    queue: str


class GpuInfo(Message):
    """A whole GPU, or one MIG slice. A GPU in MIG mode is listed only as its slices."""

    uuid: Label
    index: Count
    model: Label
    memory_mib: Count | None = None
    mig_profile: Label = ""
    numa: Count | None = None
    card: Label = ""  # the UUID of a slice's GPU


class Uplink(Message):
    """Where other hosts reach this one."""

    address: Address
    interface: Label
    mtu: Count


class MigCard(Message):
    """A GPU that can be cut."""

    uuid: Label
    index: Count
    model: Label
    enabled: bool = False
    # How many it holds of each. A driver may name none until the card is in MIG mode.
    profiles: Annotated[dict[Label, Count], Field(max_length=64)] = {}


class RdmaPort(Message):
    name: Label  # mlx5_0:1
    link_layer: Label = ""
    rate_gbps: Amount | None = None
    active: bool = False


class Inventory(Message):
    runtime: RuntimeName
    cpu_milli: Count
    memory_mib: Count
    gpus: Annotated[list[GpuInfo], Field(max_length=256)] = []
    driver_version: Label = ""
    cuda_version: Annotated[str, Field(pattern=r"^([0-9]{1,3}\.[0-9]{1,3})?$")] = ""
    agent_version: Label = ""
    extends_limits: bool = False  # it heeds `Order.time_left_s`
    mig_cards: Annotated[list[MigCard], Field(max_length=256)] = []
    toolkit_version: Label = ""
    rdma: Annotated[list[RdmaPort], Field(max_length=256)] = []
    # links[i][j] joins the GPUs of index i and j, in the words of `nvidia-smi topo -m`, or is empty if unknown.
    links: Annotated[list[Annotated[list[Link], Field(max_length=64)]], Field(max_length=64)] = []
    uplink: Uplink | None = None
    # Left empty, these keep what an operator has set.
    rack: Label = ""
    fabric: Label = ""


class GpuReading(Message):
    """A slice has the temperature, power and energy of its card."""

    uuid: Label
    utilisation: Share | None = None
    memory_used_mib: Count | None = None
    temperature_c: Amount | None = None
    power_w: Amount | None = None
    energy_j: Amount | None = None  # since the driver was loaded


class MemberReading(Message):
    id: Total
    cpus: Amount | None = None
    memory_used_mib: Count | None = None
    gpu_memory_used_mib: Count | None = None
    # The rest count from the member's start, and never fall.
    gpu_energy_j: Amount | None = None
    received_bytes: Total | None = None
    sent_bytes: Total | None = None
    egress_bytes: Total | None = None  # what it sent to others than its gang
    # Each is the mean over its GPUs. Time that is in neither is unknown.
    gpu_busy_s: Amount | None = None
    gpu_idle_s: Amount | None = None


class Telemetry(Message):
    """The latest readings. None is unknown, which is never the same as zero."""

    cpu_load: Share | None = None
    memory_used_mib: Count | None = None
    # Of the fullest disk that jobs write to.
    disk_free_mib: Total | None = None
    disk_mib: Total | None = None
    gpus: Annotated[list[GpuReading], Field(max_length=256)] = []
    members: Annotated[list[MemberReading], Field(max_length=5_000)] = []


class Fault(Message):
    """Why some GPUs, or with no `gpus` the whole node, should get no job."""

    code: Label
    detail: Label
    gpus: Annotated[list[Label], Field(max_length=256)] = []
    # A lasting fault of GPUs is sent until one sync succeeds, and holds until an operator returns them.
    # Any other holds for as long as each sync lists it.
    lasting: bool = False
    fatal: bool = False  # the jobs on those GPUs cannot go on


class Phase(StrEnum):
    PREPARING = "preparing"  # pulling the image, unpacking the upload
    READY = "ready"  # prepared, and waiting for the order to run
    RUNNING = "running"
    EXITED = "exited"  # the container is gone, and its log and outputs are on the server


class Ending(StrEnum):
    EXIT = "exit"  # the program ended by itself
    STOPPED = "stopped"  # on the server's order
    TIME_LIMIT = "time_limit"
    OUT_OF_MEMORY = "out_of_memory"
    DISK_LIMIT = "disk_limit"
    IMAGE_UNAVAILABLE = "image_unavailable"
    START_FAILED = "start_failed"
    VANISHED = "vanished"  # the container disappeared, as in a reboot


class Traffic(Message):
    """Of the port that a member serves."""

    listening: bool = False  # it has taken a connection at least once
    open_requests: Count = 0
    load: Amount = 0  # the mean number in flight since the last report
    quiet_s: Annotated[float, Field(ge=0, le=10**9)] | None = None  # since the latest request


class Health(Message):
    passing: bool
    detail: Label = ""  # why not


class MemberReport(Message):
    id: Annotated[int, Field(ge=1, lt=2**63)]
    phase: Phase
    ending: Ending | None = None  # set as soon as the program has ended, though its log and outputs may be on their way
    exit_code: Annotated[int, Field(ge=0, le=255)] | None = None
    detail: Sentence = ""
    pulling: Sentence = ""  # how far its image is, while it is preparing
    # An age, not a time, so that the host's clock need not agree with the server's.
    ended_ago_s: Annotated[float, Field(ge=0, le=10**9)] = 0
    has_checkpoint: bool | None = None  # once it has exited: whether its checkpoint folder holds anything
    totals: MemberReading | None = None  # with `ending`: its counts at its end
    traffic: Traffic | None = None
    health: Health | None = None  # of a running member whose launch has a check


class Recut(Message):
    """An order to give a card that no member holds these slices, or with none to make it whole."""

    id: int
    card: str
    layout: list[str]


class RecutReport(Message):
    """Comes with the inventory that the re-cut left, and is repeated until a reply leaves out its order."""

    id: int
    error: Sentence = ""


class Door(Message):
    """Where the server reaches this node's members."""

    address: Address  # 0.0.0.0 stands for that of the node's uplink
    port: Port
    keys_id: Label = ""


class DoorKeys(Message):
    """In PEM."""

    id: str
    authority: str
    certificate: str
    key: str = Field(repr=False)


class SyncRequest(Message):
    """Lists every member that the node holds, until a reply leaves it out."""

    version: int = VERSION
    node: Name
    # Grows with each request. The server refuses a smaller one with 409 `stale_sync` and its own `sequence`.
    sequence: Annotated[int, Field(ge=1, lt=2**62)]
    # Sent at start, when it changes, and when the server answers 409 `inventory_needed`.
    inventory: Inventory | None = None
    telemetry: Telemetry | None = None
    recuts: Annotated[list[RecutReport], Field(max_length=256)] = []
    faults: Annotated[list[Fault], Field(max_length=2_000)] = []
    members: Annotated[list[MemberReport], Field(max_length=5_000)] = []
    door: Door | None = None


class Mount(Message):
    """The folder `root/path` of the host, seen at `target`. `root` is the operator's storage and is never created."""

    name: str
    root: str
    path: str
    target: str
    create: bool = False  # only on first use; later, a missing folder means lost data and fails the start
    read_only: bool = False


class RegistryLogin(Message):
    username: str
    password: str = Field(repr=False)


class Checkpoint(Message):
    """Attempt N writes to `root/path/N`, which starts as a copy of the newest earlier attempt's folder."""

    root: str | None = None  # None: no storage reaches this node, so the agent uses a folder of its own
    path: str


class Peer(Message):
    name: Name
    address: Address  # where the other members reach it
    host_address: Address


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
    tunnel: Tunnel | None = None  # None: they are on their hosts' own network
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
    setup: str = ""
    command: str | list[str] | None = None  # a string goes to `sh -c`; None is the image's own command
    env: dict[str, str] = {}
    secrets: dict[str, str] = Field(default={}, repr=False)  # more variables, masked in the log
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
    keep_changes: bool = False  # changed files of the working folder are outputs, even beside other outputs


class Action(StrEnum):
    PREPARE = "prepare"  # get ready, and wait for the gang's other members
    RUN = "run"
    STOP = "stop"


class Order(Message):
    id: int
    action: Action
    launch: Launch | None = None  # only for a member that the request did not list
    time_left_s: float | None = None  # from receipt; it can only put the member's deadline later


class SyncReply(Message):
    """Every member that the node should hold. It kills and removes any other at once."""

    orders: list[Order] = []
    recuts: list[Recut] = []
    sync_every_s: float = 5
    door_keys: DoorKeys | None = None  # when the request named others, or none


class LogLine(Message):
    stream: Stream
    text: LineText


class LogBatch(Message):
    # How many of the member's lines come before these. The server drops those that it has, so resending is safe.
    offset: Count
    lines: Annotated[list[LogLine], Field(max_length=MAX_BATCH_LINES)] = []
    # Each stream's line that has no newline yet, as it looks now: a progress bar, or a prompt.
    unfinished: Annotated[list[LogLine], Field(max_length=2)] = []


class LogReceipt(Message):
    stored: int  # the offset that the server expects next; below the batch's own if lines are missing in between
    capped: bool = False  # the job's log is full, so send no more


class Channel(IntEnum):
    """Of a session's frame. An empty frame ends INPUT, and a port's OUTPUT."""

    INPUT = 0
    OUTPUT = 1
    ERRORS = 2
    CONTROL = 3  # to the agent a `SessionRequest`, then `Size`s; from it `Notice`s


class Size(Message):
    rows: Annotated[int, Field(ge=1, le=10_000)]
    columns: Annotated[int, Field(ge=1, le=10_000)]


class SessionRequest(Message):
    """For a connection to a port, or else a command. No command is a shell."""

    member: int
    port: Port | None = None
    command: list[str] = []
    terminal: Size | None = None


class Notice(Message):
    """One that says nothing shows that the agent is still there."""

    opened: bool = False
    exit_code: Annotated[int, Field(ge=0, le=255)] | None = None
    error: Sentence = ""


def frame(channel: int, data: bytes) -> bytes:
    return FRAME_HEAD.pack(channel, len(data)) + data


class SurveyOrder(Message):
    """Measure the volumes and checkpoints below `root`, or with none the checkpoints in the agent's own folder."""

    ticket: UUID
    root: str | None = None


class SurveyOrders(Message):
    orders: list[SurveyOrder] = []


class FolderSize(Message):
    project: Label
    volume: Label = ""  # empty for the project's checkpoints
    size: Annotated[int, Field(ge=0, lt=2**62)] | None = None  # bytes on disk; None if it could not be measured


class SurveyReport(Message):
    """Every folder that is there. Only the first report with a ticket counts."""

    ticket: UUID
    folders: Annotated[list[FolderSize], Field(max_length=50_000)] = []
