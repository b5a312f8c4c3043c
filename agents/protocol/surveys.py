"""Measuring what is stored."""

from typing import Annotated
from uuid import UUID

from pydantic import Field

from agents.protocol.base import Label, Message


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
