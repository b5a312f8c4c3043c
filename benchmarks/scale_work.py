"""The jobs of the scale benchmark. They have nearly two GPUs on average, so that over four to a node fill the pool."""

from random import Random
from typing import Any, NamedTuple

GPUS_PER_NODE, RUNNING_PER_NODE, WAITING_PER_NODE = 8, 4, 16
CPUS, MEMORY_GIB = 128, 1024
MODELS = ("NVIDIA H100", "NVIDIA H100", "NVIDIA A100", "NVIDIA L40S", "Tesla T4")
TEAMS, PROJECTS, USERS = 20, 100, 500
MEAN_RUN_S = 2400
URGENT_QUEUE = "urgent"
_GPUS = {1: 64, 2: 20, 4: 11, 8: 5}
_LIMITS_H = (1, 2, 4, 8, 12, 24, 48)


class Work(NamedTuple):
    user: int
    run_s: int
    limit_s: int
    resources: dict[str, Any]
    preemptible: bool
    urgent: bool

    @property
    def job_file(self) -> dict[str, Any]:
        return {
            "project": f"project-{self.user % PROJECTS}",
            "command": "python train.py",
            "resources": self.resources,
            "simulate": f"{self.run_s}s",
            "time_limit": f"{self.limit_s}s",
            "preemptible": self.preemptible,
        } | ({"queue": URGENT_QUEUE} if self.urgent else {})


def draw_work(dice: Random) -> Work:
    """Some users submit far more than others."""
    gpus = dice.choices(list(_GPUS), list(_GPUS.values()))[0]
    resources: dict[str, Any] = {"gpus": gpus}
    if gpus == GPUS_PER_NODE and dice.random() < 0.1:
        resources["nodes"] = dice.choice((2, 2, 4))
    if dice.random() < 0.3:
        resources["gpu_models"] = [dice.choice(MODELS).split()[1]]
    if dice.random() < 0.6:
        resources |= {"cpus": gpus * dice.choice((2, 4, 8, 12)), "memory": f"{gpus * dice.choice((16, 64, 96))}GiB"}
    run_s = 10 + min(round(dice.expovariate(1 / MEAN_RUN_S)), 8 * MEAN_RUN_S)
    limit_s = dice.choice([hours * 3600 for hours in _LIMITS_H if hours * 3600 > run_s + 600])
    user = int(USERS * dice.random() ** 1.5)
    return Work(user, run_s, limit_s, resources, preemptible=dice.random() < 0.15, urgent=dice.random() < 0.01)
