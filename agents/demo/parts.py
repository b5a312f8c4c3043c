"""What a demo job pretends to use and to print. It is pure, so the demo's history and its live nodes agree."""

import math
import zlib
from collections.abc import Mapping
from functools import cache
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, Field, ValidationError

VARIABLE = "DEMO_PART"
STEP_S = 15
_FULL_WATTS = {"H200": 700, "H100": 700, "A100": 400, "L40S": 350, "T4": 70}
_LAST_LINES = {
    "": ["Done."],
    "gpu_memory": [
        "Traceback (most recent call last):",
        '  File "train.py", line 88, in <module>',
        "    loss.backward()",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 6.50 GiB.",
    ],
    "bug": [
        "Traceback (most recent call last):",
        '  File "train.py", line 112, in <module>',
        '    score = batch["labels"].mean()',
        "KeyError: 'labels'",
    ],
}


class GpuState(NamedTuple):
    utilisation: float
    memory_used_mib: int
    temperature_c: float
    power_w: float


class Part(BaseModel, frozen=True):
    """`load`, `gpu_memory` and `host` are shares of what the job holds."""

    load: float = Field(default=0.9, ge=0, le=1)
    gpu_memory: float = Field(default=0.7, ge=0, le=1)
    host: float = Field(default=0.5, ge=0, le=1)
    fault: Literal["", "gpu_memory", "bug"] = ""
    began_at: float | None = None  # of a job that was already running when the demo was made

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> Self:
        """A visitor's own job names no part, and plays the usual one."""
        try:
            return cls.model_validate_json(env.get(VARIABLE, "{}"))
        except ValidationError:
            return cls()

    def gpu(self, uuid: str, model: str, memory_mib: int, *, job_id: int, at: float) -> GpuState:
        own, watts = _traits(uuid, model)
        saving = math.sin(at / 300 + job_id) > 0.985  # All of a job's GPUs pause together for a checkpoint.
        load = self.load * (0.3 if saving else 1) * (1 + 0.03 * math.sin(at / 23 + own) + 0.04 * _drift(at, job_id))
        load = min(load, 1)
        wander = _drift(at, own)
        return GpuState(
            utilisation=round(load, 2),
            memory_used_mib=round(memory_mib * self.gpu_memory * (0.98 + 0.02 * wander)),
            temperature_c=round(31 + own / 15 + 38 * load + wander),
            power_w=round(watts * (0.12 + 0.82 * load)),
        )

    def cpus(self, held_milli: int, *, job_id: int, at: float) -> float:
        return round(held_milli / 1000 * self.host * (0.9 + 0.1 * _drift(3 * at, job_id)), 2)

    def memory_mib(self, held_mib: int, *, job_id: int, at: float) -> int:
        return round(held_mib * self.host * (0.78 + 0.02 * _drift(at, job_id)))

    def totals(self, seconds: float, watts: float) -> dict[str, float]:
        """What an agent would have counted by then."""
        idle_s = seconds * max(0.02, (1 - self.load) ** 4)
        return {"gpu_busy_s": seconds - idle_s, "gpu_idle_s": idle_s, "gpu_energy_j": watts * seconds}

    def line(self, step: int) -> str:
        if step == 0:
            return "This job is simulated. Nothing runs, and its output and readings are made up."
        loss = 0.4 + 5 / math.sqrt(step + 3) + 0.03 * math.sin(step)
        pace = self.load * (1900 + 60 * math.sin(step / 3))
        return f"step {steps_in(step * STEP_S):>6}  loss {loss:.4f}  {pace:,.0f} samples/s"

    @property
    def last_lines(self) -> list[str]:
        return _LAST_LINES[self.fault]


AT_REST = Part(load=0, gpu_memory=0, host=0)


def steps_in(seconds: float) -> int:
    return round(seconds / STEP_S) * 50


@cache
def _traits(uuid: str, model: str) -> tuple[int, int]:
    """A number that sets one GPU's readings apart from its neighbours', and its power at full load."""
    return zlib.crc32(uuid.encode()) % 100, next((watts for word, watts in _FULL_WATTS.items() if word in model), 300)


def _drift(at: float, seed: int) -> float:
    return (math.sin(at / 170 + seed) + math.sin(at / 1900 + 2 * seed)) / 2
