"""The kinds of work that the demo's teams submit, and the dice that make jobs of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from random import Random
from typing import Any

from django.utils import timezone

from agents.demo.parts import VARIABLE, Part

HOUR_S = 3600
_SPREAD = 0.6  # of the logarithm of run times
_BUSIEST = 1.5  # times the mean rate of arrivals


@dataclass(frozen=True)
class Kind:
    name: str
    project: str
    model: str
    gpus: int
    hours: float  # on average
    held: float  # how many GPUs its jobs hold together, on average
    nodes: int = 1
    queue: str = "normal"
    scenario: str = "training"
    part: Part = field(default_factory=Part)

    @property
    def per_hour(self) -> float:
        return self.held / (self.gpus * self.nodes * self.hours)

    @property
    def limit_s(self) -> int:
        return math.ceil(3 * self.hours * 4) * HOUR_S // 4


@dataclass(frozen=True)
class Order:
    kind: Kind
    name: str
    username: str
    part: Part
    run_s: int

    @property
    def document(self) -> dict[str, Any]:
        kind = self.kind
        return {
            "name": self.name,
            "project": kind.project,
            "scenario": kind.scenario,
            "queue": kind.queue,
            "command": f"python {kind.name.replace('-', '_')}.py",
            "env": {VARIABLE: self.part.model_dump_json(exclude_defaults=True)},
            "resources": {"nodes": kind.nodes, "gpus": kind.gpus, "gpu_models": [kind.model]},
            "time_limit": f"{kind.limit_s}s",
            "simulate": f"{self.run_s}s",
        }


TEAM_OF = {
    "pretraining": "language",
    "alignment": "language",
    "detection": "vision",
    "video": "vision",
    "transcription": "speech",
    "simulation": "robotics",
}
MEMBERS_PER_TEAM = 3
_FULL = Part(load=0.96, gpu_memory=0.92, host=0.55)
_STARVED = Part(load=0.33, gpu_memory=0.3, host=0.97)
_OVERSIZED = Part(load=0.62, gpu_memory=0.16, host=0.12)
_FORGOTTEN = Part(load=0, gpu_memory=0.35, host=0.04)
_EXPLORING: dict[str, Any] = {"queue": "interactive", "scenario": "notebook"}

FORGOTTEN = Kind("scratch-session", "detection", "A100", 2, 6, 1.2, part=_FORGOTTEN, **_EXPLORING)
LONG_KINDS = (
    Kind("pretrain-7b", "pretraining", "H100", 8, 12, 12, nodes=2, part=_FULL),
    Kind("ablation", "pretraining", "H100", 8, 7, 9, part=_FULL),
    Kind("preference-tuning", "alignment", "H200", 4, 9, 12, part=Part(load=0.84, gpu_memory=0.86)),
    Kind("reward-model", "alignment", "H100", 2, 5, 4, queue="spot", part=Part(load=0.78)),
    Kind("train-detector", "detection", "A100", 4, 9, 17, part=Part(load=0.88)),
    Kind("video-encoder", "video", "H100", 4, 8, 8, part=_STARVED),
    Kind("finetune-asr", "transcription", "A100", 2, 7, 8, part=Part(load=0.81, gpu_memory=0.6)),
    Kind("lr-sweep", "transcription", "A100", 1, 6, 5, queue="spot", part=_OVERSIZED),
    Kind("policy-rollouts", "simulation", "L40S", 2, 7, 11, scenario="batch", part=Part(load=0.72, host=0.85)),
    Kind("explore-data", "video", "T4", 1, 6, 3, part=Part(load=0.21, gpu_memory=0.4, host=0.3), **_EXPLORING),
    FORGOTTEN,
)
# These come only while the demo runs, so that a visitor sees jobs start and end.
QUICK_KINDS = (
    Kind("smoke-test", "detection", "T4", 1, 0.04, 1, scenario="batch"),
    Kind("evaluate", "alignment", "A100", 1, 0.08, 1, scenario="batch", part=Part(load=0.7, gpu_memory=0.5)),
    Kind("decode-samples", "transcription", "L40S", 1, 0.06, 1, scenario="batch", part=_OVERSIZED),
    Kind("profile-step", "pretraining", "H100", 2, 0.07, 1, part=_FULL),
)


def member_name(team: str, number: int) -> str:
    return f"{team}-{number}"


def draw_order(kind: Kind, dice: Random) -> Order:
    part, run_s = kind.part, kind.hours * HOUR_S * dice.lognormvariate(-(_SPREAD**2) / 2, _SPREAD)
    if part.load and (luck := dice.random()) < 0.08:
        out_of_memory = {"fault": "gpu_memory", "gpu_memory": 1.0}
        part, run_s = part.model_copy(update=out_of_memory if luck < 0.04 else {"fault": "bug"}), run_s / 4
    username = member_name(TEAM_OF[kind.project], dice.randint(1, MEMBERS_PER_TEAM))
    run_s = min(max(run_s, 30), 0.95 * kind.limit_s)
    return Order(kind, f"{kind.name}-{dice.randrange(16**4):04x}", username, part, round(run_s))


def draw_long_kind(dice: Random) -> Kind:
    return dice.choices(LONG_KINDS, [kind.per_hour for kind in LONG_KINDS])[0]


def draw_arrivals(start: datetime, end: datetime, dice: Random) -> Iterator[tuple[datetime, Order]]:
    """More come by day than by night, and on weekdays than at weekends."""
    most_per_hour = _BUSIEST * sum(kind.per_hour for kind in LONG_KINDS)
    at = start
    while (at := at + timedelta(hours=dice.expovariate(most_per_hour))) < end:
        local = timezone.localtime(at)
        pace = (1.1 if local.weekday() < 5 else 0.7) * (1 + 0.35 * math.cos((local.hour - 14) * math.pi / 12))
        if dice.random() < pace / _BUSIEST:
            yield at, draw_order(draw_long_kind(dice), dice)
