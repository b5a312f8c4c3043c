"""What the server asks of a volume or a data set, through the door of an agent that reaches it."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from agents.protocol.base import Message, Sentence, Total
from agents.protocol.launch import Mount

FILES_NAME = "files"
MAX_LISTED = 1_000


class VolumeFeature(StrEnum):
    FILES = "files"  # its door takes a `FileRequest`
    READ_ONLY = "read_only"  # it can keep a job from writing to a mount
    ENCRYPTION = "encryption"  # it heeds `Mount.vault`


class VolumeKey(Message):
    key: str = Field(repr=False)


class FileRequest(Message):
    """INPUT frames follow the `opened` reply to a `write`, and OUTPUT frames that to a `read`."""

    action: Literal["list", "read", "write", "make_folder", "delete", "measure", "erase"]
    mount: Mount
    uid: int  # the action has only this user's rights
    key: str = Field(default="", repr=False)  # of `mount.vault`
    public: bool = False  # a data set, whose files every user must be able to read
    path: str = ""
    # To list:
    after: str = ""  # a reply's `next`
    prefix: str = ""
    limit: int = MAX_LISTED
    # To read:
    offset: int = 0
    # To write:
    size: int = 0
    replace: bool = False
    executable: bool = False
    # To delete:
    recursive: bool = False


class FileEntry(Message):
    name: Sentence
    kind: Literal["folder", "file", "link", "other"]
    size: Total | None = None  # of a file
    modified: Annotated[float, Field(ge=0, le=10**11)]
    executable: bool = False


class FileReply(Message):
    """One that says nothing shows that the agent is still at work."""

    opened: bool = False
    done: bool = False
    error: Sentence = ""
    # With `error`. The last means that another host might do better.
    code: Literal["", "not_found", "exists", "invalid", "denied", "full", "unavailable"] = ""
    entry: FileEntry | None = None  # the file that is read, or was written
    entries: Annotated[list[FileEntry], Field(max_length=MAX_LISTED)] = []
    next: Annotated[str, Field(pattern=r"^[0-9a-f]{0,4096}$")] = ""
    count: Total = 0  # of all the folder's entries with the prefix, or of those deleted
    # Bytes on disk: all of them if it measured, and otherwise those that it has freed or would replace.
    size: Annotated[int, Field(ge=0, lt=2**62)] = 0
