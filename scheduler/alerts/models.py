from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from projects.models import Project, Team
from scheduler.alerts.kinds import NATURES, Kind, Nature, Severity

_A_DAY_AT_MOST = [MaxValueValidator(86_400)]


class AlertRule(models.Model):
    """An operator's terms for one kind. A kind without a row has its defaults."""

    kind = models.CharField(max_length=32, primary_key=True, choices=Kind)
    enabled = models.BooleanField(default=True)
    threshold = models.FloatField(null=True, blank=True)
    for_s = models.PositiveIntegerField("fires after (seconds)", validators=_A_DAY_AT_MOST)
    clear_s = models.PositiveIntegerField("resolves after (seconds)", validators=_A_DAY_AT_MOST)

    def __str__(self) -> str:
        return self.kind

    def clean(self) -> None:
        nature = self.nature
        least, most = nature.bounds
        if nature.threshold is None and self.threshold is not None:
            raise ValidationError({"threshold": "This kind of alert has none."})
        if nature.threshold is not None and (self.threshold is None or not least <= self.threshold <= most):
            raise ValidationError({"threshold": f"Give a number from {least:,.0f} to {most:,.0f} ({nature.unit})."})

    @property
    def nature(self) -> Nature:
        return NATURES[self.kind]


class Alert(models.Model):
    """One spell of a condition. Until `fired_at` is set it is only pending, and nobody sees it.

    With a project or a team it is for their people, and otherwise for the operators alone.
    """

    kind = models.CharField(max_length=32, choices=Kind)
    subject = models.CharField(max_length=64, help_text="Such as node:12.")
    severity = models.CharField(max_length=16, choices=Severity)
    project = models.ForeignKey(Project, null=True, blank=True, on_delete=models.CASCADE, related_name="+")
    team = models.ForeignKey(Team, null=True, blank=True, on_delete=models.CASCADE, related_name="+")
    name = models.CharField(max_length=200, help_text="The subject's, for lists of several.")
    title = models.CharField(max_length=300)
    detail = models.TextField(blank=True)
    link = models.CharField(max_length=500, blank=True, help_text="A path in the portal.")

    began_at = models.DateTimeField()
    fired_at = models.DateTimeField(null=True, blank=True)
    clear_since = models.DateTimeField(null=True, blank=True)
    resolved_at = models.DateTimeField(null=True, blank=True)
    # What people have been told of it. News waits a little for more of its kind.
    told = models.CharField(max_length=16, blank=True, choices=[("fired", "fired"), ("resolved", "resolved")])
    told_at = models.DateTimeField(null=True, blank=True)
    published = models.BooleanField(default=False, help_text="Webhooks have heard that it fired.")

    acknowledged_at = models.DateTimeField(null=True, blank=True)
    acknowledged_by = models.CharField(max_length=200, blank=True)
    silenced_until = models.DateTimeField(null=True, blank=True)  # Its subject's next alerts inherit it.
    silenced_by = models.CharField(max_length=200, blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["kind", "subject"], condition=Q(resolved_at=None), name="one_open_alert")
        ]
        indexes = [
            models.Index(fields=["resolved_at"], name="alerts_by_end"),
            models.Index(fields=["kind", "told_at"], name="alerts_by_telling"),
            models.Index(fields=["silenced_until"], condition=Q(silenced_until__isnull=False), name="silenced_alerts"),
        ]

    def __str__(self) -> str:
        return f"alert:{self.pk}"

    @property
    def state(self) -> str:
        return "resolved" if self.resolved_at else "firing"

    @property
    def lasted_s(self) -> float:
        return ((self.resolved_at or timezone.now()) - (self.fired_at or self.began_at)).total_seconds()

    @property
    def advice(self) -> str:
        return NATURES[self.kind].advice

    @property
    def is_silenced(self) -> bool:
        return self.silenced_until is not None and self.silenced_until > timezone.now()
