from django.db import models
from django.utils import timezone


class AccessReview(models.Model):
    """Someone's word that they have checked who has access: to a project, to a team, or else to the whole platform."""

    project = models.ForeignKey("Project", null=True, blank=True, on_delete=models.CASCADE, related_name="+")
    team = models.ForeignKey("Team", null=True, blank=True, on_delete=models.CASCADE, related_name="+")
    reviewer = models.CharField(max_length=200)
    at = models.DateTimeField(default=timezone.now)
    note = models.CharField(max_length=1000, blank=True)

    def __str__(self) -> str:
        return f"review of {self.project or self.team or 'the platform'}"
