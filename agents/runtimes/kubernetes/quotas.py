"""A project's ceiling as a ResourceQuota."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from kubernetes.utils import parse_quantity

from agents.protocol import Ceiling
from agents.runtimes.kubernetes.slots import VENDOR


def hard_limits(ceiling: Ceiling, requested: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """In thousandths. `requested` is by the agent's own pods, those that it is about to make included.

    The scheduler has placed each of those within the ceiling of its time. They can be above today's, when it has been
    lowered or a pod on a lost node lingers, and the quota then leaves room for them and for nothing else.
    """
    limits = {VENDOR + kind: count * 1000 for kind, count in ceiling.devices.items()}
    if ceiling.cpu_milli is not None:
        limits["cpu"] = ceiling.cpu_milli
    if ceiling.memory_mib is not None:
        limits["memory"] = ceiling.memory_mib * 2**20 * 1000
    held: Counter[str] = Counter()
    for requests in requested:
        held.update(requests)
    return {f"requests.{resource}": max(most, held[resource]) for resource, most in limits.items()}


def in_thousandths(quantities: Mapping[str, str | int]) -> dict[str, int]:
    return {name: math.ceil(parse_quantity(quantity) * 1000) for name, quantity in quantities.items()}


def as_quantities(thousandths: Mapping[str, int]) -> dict[str, str]:
    def written(amount: int) -> str:
        if amount and amount % (2**20 * 1000) == 0:
            return f"{amount // (2**20 * 1000)}Mi"
        return f"{amount}m" if amount % 1000 else str(amount // 1000)

    return {name: written(amount) for name, amount in thousandths.items()}
