"""Members' logs on their way to the server."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from agents.protocol.base import Count, Message, storable

MAX_LINE_CHARS = 65_536
MAX_BATCH_LINES = 5_000
LineText = Annotated[str, Field(max_length=MAX_LINE_CHARS), AfterValidator(storable)]
Mark = Annotated[str, Field(max_length=2**22, pattern="^[A-Za-z0-9+/=]*$")]
Stream = Literal["stdout", "stderr", "system"]


class LogLine(Message):
    stream: Stream
    text: LineText


class LogBatch(Message):
    # How many of the member's lines come before these. The server drops those that it has, so resending is safe.
    offset: Count
    lines: Annotated[list[LogLine], Field(max_length=MAX_BATCH_LINES)] = []
    # Each stream's line that has no newline yet, as it looks now: a progress bar, or a prompt.
    unfinished: Annotated[list[LogLine], Field(max_length=2)] = []
    # From an agent that keeps nothing itself: how to go on after these lines. The server stores it with them, unread.
    mark: Mark = ""


class LogReceipt(Message):
    stored: int  # the offset that the server expects next; below the batch's own if lines are missing in between
    capped: bool = False  # the job's log is full, so send no more
    mark: Mark = ""  # that of the last line stored, in answer to a batch with nothing in it
