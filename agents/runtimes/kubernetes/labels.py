"""The names of projects' namespaces, and the labels of those and of gangs."""

import hashlib
import re

PROJECT = "gpuyard.io/project"  # An admission policy in deploy/kubernetes/rights.yaml names it.
GANG = "gpuyard.io/gang"
PEER = "gpuyard.io/peer"

_PLAIN_SLUG = re.compile(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?")


def namespace_of(prefix: str, project: str) -> str:
    if _PLAIN_SLUG.fullmatch(project):
        return f"{prefix}-{project}"
    # Longer than any plain slug, so that it cannot be one.
    readable = re.sub("[^a-z0-9]", "", project.lower())[:20]
    return f"{prefix}-{(readable + hashlib.sha256(project.encode()).hexdigest())[:46]}"
