"""GPU models match by whole words in any case: `a100` matches `NVIDIA A100-SXM4-80GB`, and `A10` does not."""

import re
from fractions import Fraction
from functools import lru_cache

# An A30 has four compute slices, and no other card has profiles of these names.
_A30_PROFILES = ("1g.6gb", "2g.12gb", "4g.24gb")


@lru_cache(maxsize=4096)
def words(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[^\W_]+", name.casefold()))


def matches(pattern: str, model: str) -> bool:
    return words(pattern) <= words(model)


def slice_of_gpu(mig_profile: str, model: str = "") -> Fraction | None:
    """A slice such as 3g.40gb has three of the card's seven compute slices. None if the name does not say."""
    if not mig_profile[:1].isdecimal():
        return None
    is_a30 = matches("A30", model) or mig_profile.startswith(_A30_PROFILES)
    return Fraction(int(mig_profile[0]), 4 if is_a30 else 7)
