from django.db import models
from django.db.models import Q
from django.utils import timezone


class AuditRecord(models.Model):
    """Who did what. The database lets a row be given its place in the chain, once, and refuses any other change."""

    at = models.DateTimeField(default=timezone.now, db_index=True)
    actor = models.CharField(max_length=200, db_index=True)
    address = models.GenericIPAddressField(null=True, blank=True)
    token_id = models.BigIntegerField("token", null=True, blank=True, help_text="The API token that the actor used.")
    action = models.CharField(max_length=60, db_index=True)
    refused = models.BooleanField(default=False, db_default=False)
    project = models.ForeignKey("Project", null=True, blank=True, on_delete=models.PROTECT, related_name="+")
    target = models.CharField(max_length=300)
    details = models.JSONField(default=dict, blank=True)
    signature = models.CharField(max_length=100, default="", db_default="")
    position = models.BigIntegerField(null=True, blank=True, unique=True, help_text="Its place in the chain.")
    link = models.CharField(max_length=100, default="", db_default="")

    class Meta:
        indexes = [
            models.Index(fields=["id"], condition=Q(position=None), name="audit_to_link"),
            models.Index(fields=["id"], condition=Q(refused=True), name="audit_refusals"),
            models.Index(fields=["project", "id"], name="audit_of_project"),
        ]

    def __str__(self) -> str:
        return f"{self.actor} {self.action} {self.target}"


class RefusalTally(models.Model):
    """How often one source was refused in one hour. Past a limit, refusals are only counted."""

    hour = models.DateTimeField()
    source = models.CharField(max_length=200)
    count = models.BigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["hour", "source"], name="one_tally_an_hour")]

    def __str__(self) -> str:
        return f"{self.count} refusals of {self.source}"
