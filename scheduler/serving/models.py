"""A service is a job with a task for each replica. Whoever changes these rows first locks the job's."""

from django.db import models
from django.utils import timezone

from scheduler.jobs.models import Job, Task, Upload


class Revision(models.Model):
    """What a replica runs. The job's own columns repeat the revision that the service is moving to."""

    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="revisions", db_index=False)
    number = models.PositiveIntegerField()
    spec = models.JSONField()
    needs = models.TextField()
    image = models.CharField(max_length=255)
    upload = models.ForeignKey(Upload, null=True, blank=True, on_delete=models.PROTECT, related_name="revisions")
    author = models.CharField(max_length=255)
    created_at = models.DateTimeField(default=timezone.now)

    rolled_out_at = models.DateTimeField(null=True, blank=True, help_text="When it first served alone.")
    failures = models.PositiveIntegerField(default=0, help_text="Of its replicas, in a row.")
    failed_at = models.DateTimeField(null=True, blank=True)
    failure = models.TextField(blank=True)
    halted = models.BooleanField(default=False, help_text="The update to it was given up.")

    class Meta:
        ordering = ["-number"]
        constraints = [models.UniqueConstraint(fields=["job", "number"], name="revision_number_is_unique")]

    def __str__(self) -> str:
        return f"revision {self.number}"


class Service(models.Model):
    job = models.OneToOneField(Job, primary_key=True, on_delete=models.CASCADE, related_name="service")
    revision = models.ForeignKey(Revision, on_delete=models.CASCADE, related_name="+")
    replicas_made = models.PositiveIntegerField(default=0)
    wanted = models.PositiveIntegerField(help_text="How many replicas its load calls for.")
    # Since when its load has called for more or for fewer, and for how many it has called throughout.
    pressure_since = models.DateTimeField(null=True, blank=True)
    pressure = models.PositiveIntegerField(null=True, blank=True)

    def __str__(self) -> str:
        return f"service of job:{self.pk}"


class Replica(models.Model):
    """It has one attempt. A replica that ends is replaced by a new one."""

    task = models.OneToOneField(Task, primary_key=True, on_delete=models.CASCADE, related_name="replica")
    running_since = models.DateTimeField(null=True, blank=True)
    ready_at = models.DateTimeField(null=True, blank=True, help_text="When it first passed its health check.")
    healthy = models.BooleanField(default=False)
    unhealthy_since = models.DateTimeField(null=True, blank=True)
    health = models.TextField(blank=True, help_text="Why its last health check failed.")
    draining_since = models.DateTimeField(null=True, blank=True)
    drain_reason = models.CharField(max_length=40, blank=True)

    def __str__(self) -> str:
        return f"replica of task:{self.pk}"
