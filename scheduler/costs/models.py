from django.db import models

from projects.models import Project


class StoredData(models.Model):
    """The size of one of a project's folders. It holds from one measurement to the next."""

    project = models.ForeignKey(Project, on_delete=models.CASCADE, related_name="+")
    place = models.CharField(max_length=60, help_text="storage:ID, host:ID or server.")
    what = models.CharField(max_length=100, help_text="Such as checkpoints, or volume datasets.")
    size = models.PositiveBigIntegerField()
    since = models.DateTimeField(help_text="When it was first seen at this size.")
    measured_at = models.DateTimeField()
    metered_until = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["place", "project", "what"], name="folder_has_one_size")]

    def __str__(self) -> str:
        return f"stored:{self.pk}"


class Survey(models.Model):
    """Whose turn it is to measure a place, so that of the hosts that share a storage only one walks it."""

    place = models.CharField(max_length=60, primary_key=True)
    due_at = models.DateTimeField()
    ticket = models.UUIDField(null=True, unique=True, help_text="The turn's. It is cleared by the first answer.")

    def __str__(self) -> str:
        return f"survey of {self.place}"
