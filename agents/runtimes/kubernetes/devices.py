"""A node's GPUs, from the device plug-in's counts and GPU Feature Discovery's labels."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from agents.runtimes.kubernetes.slots import VENDOR

UNKNOWN_MODEL = "NVIDIA GPU"
SHARED = "SHARED"
_PROFILE = r"(?:[0-9]+c\.)?[0-9]+g\.[0-9]+gb[a-z.-]*?"
_KIND = re.compile(rf"(?P<base>gpu|mig-(?P<profile>{_PROFILE}))(?P<shared>\.shared)?")
_GKE = "cloud.google.com/gke-"
_CLOUD_LABELS = (f"{_GKE}accelerator", "k8s.amazonaws.com/accelerator")
# A label cannot hold a space, so each became a hyphen. These names had hyphens of their own.
_HYPHENATED = re.compile(r"\b((?:A100|A800|V100S?|P100) (?:SXM\d|PCIE|DGXS|FHHL) \d+GB)\b")


@dataclass(frozen=True)
class Kind:
    """The devices of one resource."""

    model: str
    memory_mib: int | None
    mig_profile: str
    shared: bool  # each is one of several turns on a GPU


def is_kind(resource: str) -> bool:
    return resource.startswith(VENDOR) and bool(_KIND.fullmatch(resource.removeprefix(VENDOR)))


def read_kind(kind: str, labels: Mapping[str, str], odd: Callable[[str], None]) -> Kind:
    named = _KIND.fullmatch(kind)
    assert named
    own = f"{VENDOR}{named['base']}"
    product = labels.get(f"{own}.product") or labels.get(f"{VENDOR}gpu.product") or _cloud_product(labels)
    product, marked, _ = product.partition(f"-{SHARED}")
    # Under the single strategy, nvidia.com/gpu counts slices, and only the product says so.
    product, _, sliced = product.partition("-MIG-")
    if sliced == "INVALID":
        raise ValueError("its GPUs are not all cut alike, as the single MIG strategy needs")
    sliced = sliced or labels.get(f"{_GKE}gpu-partition-size", "")
    if sliced and not re.fullmatch(_PROFILE, sliced):  # As whole GPUs, they would be offered and priced wrongly.
        raise ValueError(f"its labels give {sliced!r} as the MIG profile of its GPUs")
    if not product:
        odd(f"it has no label {VENDOR}gpu.product, so its GPUs' model is unknown")
    replicas = number_in(labels, f"{own}.replicas", odd) or 1
    replicas = max(replicas, number_in(labels, f"{_GKE}max-shared-clients-per-gpu", odd) or 1)
    shared = bool(marked or named["shared"] or replicas > 1)
    memory_mib = number_in(labels, f"{own}.memory", odd)
    return Kind(
        model=model_name(product) + f" {SHARED}" * shared,
        memory_mib=memory_mib // replicas if memory_mib else None,
        mig_profile=re.sub(r"(?<=gb)\.", "+", named["profile"] or sliced),
        shared=shared,
    )


def model_name(product: str) -> str:
    """As NVML has it, so that one model is one row beside the same cards in Docker hosts."""
    spaced = product.replace("-", " ") or UNKNOWN_MODEL
    return _HYPHENATED.sub(lambda found: found[1].replace(" ", "-"), spaced)


def number_in(labels: Mapping[str, str], name: str, odd: Callable[[str], None]) -> int | None:
    if re.fullmatch(r"[0-9]{1,9}", text := labels.get(name, "")):
        return int(text)
    if name in labels:
        odd(f"its label {name} is {text!r}, which is not a whole number")
    return None


def _cloud_product(labels: Mapping[str, str]) -> str:
    text = next((labels[name] for name in _CLOUD_LABELS if labels.get(name)), "")
    return text.upper().replace("TESLA", "Tesla")
