"""How the server reaches into members: ports, commands and terminals."""

import struct
from enum import IntEnum
from typing import Annotated

from pydantic import Field

from agents.protocol.base import Address, Label, Message, Port, Sentence

DOOR_PORT = 14_790  # TCP
SESSION_NAME = "session"
FRAME_HEAD = struct.Struct(">BI")  # a frame's channel and length
MAX_FRAME_BYTES = 2**20
STAY_HEADER = "X-GPUyard-Stay"
MAX_STAYS = 200


class Door(Message):
    """Where the server reaches this node's members."""

    address: Address  # 0.0.0.0 stands for that of the node's uplink
    port: Port
    keys_id: Label = ""
    # The values of STAY_HEADER in the requests that have been open for a while.
    stays: Annotated[list[Annotated[str, Field(max_length=1000)]], Field(max_length=MAX_STAYS)] = []


class DoorKeys(Message):
    """In PEM."""

    id: str
    authority: str
    certificate: str
    key: str = Field(repr=False)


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
