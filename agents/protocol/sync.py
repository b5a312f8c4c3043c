"""The exchange in which a node reports what it holds, and is told what it should hold."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from agents.protocol.base import VERSION, Amount, Count, Label, Message, Name, Sentence
from agents.protocol.clusters import NodeStatus
from agents.protocol.door import Door, DoorKeys
from agents.protocol.inventory import Inventory, Recut, RecutReport
from agents.protocol.launch import Launch
from agents.protocol.network import NetworkRules
from agents.protocol.readings import Fault, MemberReading, Telemetry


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
    TURNED_AWAY = "turned_away"  # a cluster did not take its pod, and its program never began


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
    network_id: Label = ""  # of the rules that it has
    status: NodeStatus | None = None  # of a Kubernetes node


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
    lapsed_stays: list[str] = []  # of `Door.stays`: it cuts the requests that carry them
    door_keys: DoorKeys | None = None  # when the request named others, or none
    network: NetworkRules | None = None  # with any order, unless the request named these
