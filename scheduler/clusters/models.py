from django.db import models
from django.db.models import Exists, F, OuterRef, Q
from django.utils import timezone

from scheduler.jobs.models import Attempt, Job, Task
from scheduler.jobs.states import ENDED, Reason, State


class MoveCause(models.TextChoices):
    LOAD = "load"
    COST = "cost"
    OPERATOR = "operator"


class MoveState(models.TextChoices):
    MOVING = "moving"
    ARRIVED = "arrived"
    DIVERTED = "diverted"  # its place was lost, and it started in another cluster
    ENDED = "ended"  # its task ended before it started again


def is_under_way() -> Q:
    """Its task has not started since, and still means to."""
    stops_for_it = Exists(Attempt.objects.filter(task=OuterRef("task"), ended_at=None, reason=Reason.MOVED))
    return Q(outcome="", task__attempt_count=F("attempts")) & (Q(task__state=State.QUEUED) | Q(stops_for_it))


class Move(models.Model):
    """A task's way from one cluster to another. Clusters go by name, so that it outlives them."""

    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="moves")
    task = models.ForeignKey(Task, on_delete=models.CASCADE, related_name="moves")
    attempts = models.PositiveIntegerField(help_text="How many its task had made by then.")
    source = models.CharField("from", max_length=40, blank=True, help_text="Empty if it waited for several.")
    target = models.CharField("to", max_length=40)
    was_running = models.BooleanField()
    cause = models.CharField(max_length=16, choices=MoveCause)
    reason = models.CharField(max_length=500)
    placements = models.JSONField(default=list, blank=True, editable=False)  # held for it while it stops
    at = models.DateTimeField(default=timezone.now)
    outcome = models.CharField(max_length=16, choices=MoveState, blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["id"], condition=Q(outcome=""), name="unsettled_moves"),
            models.Index(fields=["source", "-id"], name="moves_from"),
            models.Index(fields=["target", "-id"], name="moves_to"),
        ]

    def __str__(self) -> str:
        return f"move:{self.pk}"

    @property
    def state(self) -> str:
        return self.outcome or (MoveState.ENDED if self.task.state in ENDED else MoveState.MOVING)
