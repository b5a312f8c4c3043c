"""Keeps a task's attempts on the storage that holds its checkpoint."""

from collections.abc import Sequence

from agents.protocol import MemberReport
from projects.models import Storage
from scheduler.inventory.models import Node
from scheduler.inventory.reach import Reach, agents_reaching
from scheduler.jobs.models import Attempt, Task


class Storages:
    """Which hosts reach which storage, read once for a batch of starts."""

    def __init__(self) -> None:
        self._reach = Reach()

    def choose(self, task: Task, nodes: Sequence[Node]) -> int | None:
        """The one that holds its checkpoint, else the one that most hosts reach of those that all its nodes do."""
        return task.checkpoint_storage_id or self._reach.widest(node.agent_id for node in nodes)


def remember_checkpoint(attempt: Attempt, report: MemberReport, *, had_run: bool) -> None:
    """Called as a member of an unfinished attempt ends."""
    storage, task = attempt.storage, attempt.task
    if storage is None or task.checkpoint_storage_id:
        return
    if report.has_checkpoint is None:
        # Its node could not say. It would be wrong to wait for a lone lost host on the mere chance of a checkpoint.
        found = had_run and bool(attempt.checkpoint_at or _outlasts_a_node(storage))
    else:
        found = report.has_checkpoint
    if found:
        task.checkpoint_storage = storage
        task.save(update_fields=["checkpoint_storage"])


def _outlasts_a_node(storage: Storage) -> bool:
    if storage.everywhere:
        return True
    speak_for_many = list(agents_reaching(storage).values_list("kubernetes", flat=True)[:2])
    return len(speak_for_many) > 1 or any(speak_for_many)
