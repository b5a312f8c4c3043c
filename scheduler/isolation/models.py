from django.db import models
from django.db.models import Q

from projects.models import Project


class Egress(models.TextChoices):
    OPEN = "open", "Open"
    LIST = "allow-list", "Allow-list"
    NONE = "none", "None"


class EgressPolicy(models.Model):
    """What a project's jobs may connect to. Without a row it is open."""

    project = models.OneToOneField(Project, primary_key=True, on_delete=models.CASCADE, related_name="egress_policy")
    mode = models.CharField(max_length=16, choices=Egress, default=Egress.OPEN)
    allow = models.JSONField(default=list, blank=True)

    class Meta:
        verbose_name_plural = "egress policies"

    def __str__(self) -> str:
        return f"egress policy of {self.project}"


class Isolation(models.Model):
    """The operator's choices for every project. There is at most one row, and without it the defaults apply."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1, editable=False)
    floor_mode = models.CharField(max_length=16, choices=Egress, default=Egress.OPEN)
    floor_allow = models.JSONField(default=list, blank=True)
    opened = models.JSONField(default=list, blank=True)
    closed = models.JSONField(default=list, blank=True)
    registries = models.JSONField(default=list, blank=True)  # empty allows all

    class Meta:
        verbose_name = verbose_name_plural = "isolation"
        constraints = [models.CheckConstraint(condition=Q(id=1), name="one_isolation")]

    def __str__(self) -> str:
        return "isolation"
