"""What a node is made of, and how its cards are cut."""

from typing import Annotated

from pydantic import Field

from agents.protocol.base import Address, Amount, Count, Label, Message, RuntimeName, Sentence

MAX_SLICES = 16
Link = Annotated[str, Field(pattern=r"^(|X|NV[0-9]{1,3}|PIX|PXB|PHB|NODE|SYS)$")]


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
    filters_traffic: bool = False  # it heeds `SyncReply.network`
    extends_limits: bool = False  # it heeds `Order.time_left_s`
    volume_features: Annotated[list[Label], Field(max_length=32)] = []  # of `VolumeFeature`
    # From a cluster: of the storages that the operator gives it, it reaches only those with these paths.
    storage_paths: Annotated[list[Sentence], Field(max_length=256)] | None = None
    mig_cards: Annotated[list[MigCard], Field(max_length=256)] = []
    toolkit_version: Label = ""
    rdma: Annotated[list[RdmaPort], Field(max_length=256)] = []
    # links[i][j] joins the GPUs of index i and j, in the words of `nvidia-smi topo -m`, or is empty if unknown.
    links: Annotated[list[Annotated[list[Link], Field(max_length=64)]], Field(max_length=64)] = []
    uplink: Uplink | None = None
    node_pool: Label = ""  # the one that autoscaling has started it for
    # Left empty, these keep what an operator has set.
    rack: Label = ""
    fabric: Label = ""


class Recut(Message):
    """An order to give a card that no member holds these slices, or with none to make it whole."""

    id: int
    card: str
    layout: list[str]


class RecutReport(Message):
    """Comes with the inventory that the re-cut left, and is repeated until a reply leaves out its order."""

    id: int
    error: Sentence = ""
