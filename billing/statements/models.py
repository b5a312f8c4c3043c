from datetime import datetime
from zoneinfo import ZoneInfo

from django.db import models
from django.utils import timezone

from billing.months import month_start, next_month
from projects.models import Project, Team


class ClosedMonth(models.Model):
    """A month that takes no more lines. Months close in order, and the database refuses to change one."""

    month = models.DateField(primary_key=True, help_text="Its first day.")
    time_zone = models.CharField(max_length=64)
    closed_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.month:%B %Y}"

    @property
    def starts_at(self) -> datetime:
        return month_start(self.month, ZoneInfo(self.time_zone))

    @property
    def ends_at(self) -> datetime:
        return month_start(next_month(self.month), ZoneInfo(self.time_zone))


class Statement(models.Model):
    """What one project owed for one month. It holds its own copy of every word and figure, and never changes."""

    number = models.PositiveIntegerField(unique=True)
    period = models.ForeignKey(ClosedMonth, on_delete=models.PROTECT, related_name="statements")
    project = models.ForeignKey(Project, on_delete=models.PROTECT, related_name="statements")
    team = models.ForeignKey(Team, null=True, on_delete=models.PROTECT, related_name="statements")
    project_name = models.CharField(max_length=150)
    team_name = models.CharField(max_length=150, blank=True)
    currency = models.CharField(max_length=40)
    lines = models.JSONField()
    total = models.DecimalField(max_digits=20, decimal_places=2)
    issued_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["period", "project", "team"], nulls_distinct=False, name="statement_is_issued_once"
            )
        ]

    def __str__(self) -> str:
        return f"statement:{self.number}"
