"""Tells open pages that something has changed, and never what. A page then fetches itself under its reader's rights."""

import asyncio

from channels.layers import get_channel_layer

from projects.courier import Courier

GROUP = "changes"

# Everyone who is signed in may hear these.
POOL = "pool"  # nodes, GPUs, the queue, quotas and reservations
ALERTS = "alerts"
# A page asks for this, and hears `project_topic` of each project that its reader may see.
MY_PROJECTS = "projects"


def project_topic(project_id: int) -> str:
    return f"project.{project_id}"


def job_topic(job_id: int) -> str:
    return f"job.{job_id}"


def webhook_topic(webhook_id: int) -> str:
    return f"webhook.{webhook_id}"


def announce(*topics: str) -> None:
    """It goes out after the commit, and may be lost."""
    _courier.post_after_commit(*topics)


def _broadcast(topics: set[str], loop: asyncio.AbstractEventLoop) -> None:
    loop.run_until_complete(get_channel_layer().group_send(GROUP, {"type": "changed", "topics": list(topics)}))


# However busy the pool, a process sends four messages a second.
_courier = Courier(_broadcast, rest_s=0.25)
