"""How MIG slices count where the pool's GPUs are added up."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from scheduler.core.amounts import gpu_fraction


def slice_weights(slices: Sequence[tuple[Hashable | None, str]]) -> list[float]:
    """From each one's card and profile. A card's slices add up to one GPU, each by its part of their compute.

    Kubernetes does not say which card a slice is of. With None for that, it is its part of a whole card.
    """
    cards: dict[Hashable, float] = defaultdict(float)
    for card, profile in slices:
        cards[card] += gpu_fraction(profile)
    return [gpu_fraction(profile) / (1 if card is None else cards[card]) for card, profile in slices]
