"""Kubernetes picks the devices inside a node, so the server knows them as numbered slots, such as east.n1:gpu:3."""

from collections import Counter
from collections.abc import Iterable

from agents.protocol.clusters import kind_of_slot

VENDOR = "nvidia.com/"


def gpu_requests(slots: Iterable[str]) -> dict[str, int]:
    """What a pod must ask for to get these slots."""
    return dict(Counter(VENDOR + kind_of_slot(slot) for slot in slots))
