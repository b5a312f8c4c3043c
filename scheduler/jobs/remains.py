"""What is left when retention has deleted something."""

from django.db import models
from django.utils import timezone

from projects.models import Project
from scheduler.jobs.states import State


class DeletedJob(models.Model):
    """Lets an old link say what became of its job. Its id is the job's."""

    id = models.BigIntegerField(primary_key=True)
    project = models.ForeignKey(Project, on_delete=models.PROTECT, related_name="+", db_index=False)
    name = models.CharField(max_length=100)
    state = models.CharField(max_length=16, choices=State)
    cost = models.DecimalField(max_digits=26, decimal_places=10)
    ended_at = models.DateTimeField()
    deleted_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"job:{self.pk}"


class DiscardedFile(models.Model):
    """A stored file whose row has gone. This is written in that row's transaction, so no crash can lose the file."""

    name = models.CharField(max_length=255)
    remove_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.name
