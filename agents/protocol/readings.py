"""What a node measures, and what it finds wrong."""

from typing import Annotated

from pydantic import Field

from agents.protocol.base import Amount, Count, Label, Message, Share, Total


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
    # The members that its engine has a container for, whatever the agent believes. Only `verify_pool` reads it.
    containers: Annotated[list[Annotated[int, Field(ge=0, lt=2**63)]], Field(max_length=5_000)] | None = None


class Fault(Message):
    """Why some GPUs, or with no `gpus` the whole node, should get no job."""

    code: Label
    detail: Label
    gpus: Annotated[list[Label], Field(max_length=256)] = []
    # A lasting fault of GPUs is sent until one sync succeeds, and holds until an operator returns them.
    # Any other holds for as long as each sync lists it.
    lasting: bool = False
    fatal: bool = False  # the jobs on those GPUs cannot go on
