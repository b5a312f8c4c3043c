"""Limits on spending, the warnings that they have given, and requests for more."""

from datetime import datetime
from decimal import Decimal

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from projects.models import Project, Team, User
from scheduler.jobs.models import Job
from scheduler.sharing.models import Quota

MAX_AMOUNT = 10**12
_AT_MOST = MaxValueValidator(MAX_AMOUNT)


class Period(models.TextChoices):
    MONTH = "month", "Each month"
    QUARTER = "quarter", "Each quarter"
    ONCE = "once", "One-off"


class Level(models.IntegerChoices):
    """How high someone stands over a budget. Nobody changes one that was set from above them."""

    MEMBER = 1, "the job's owner"
    PROJECT = 2, "a manager of the project"
    TEAM = 3, "a manager of the team"
    OPERATOR = 4, "an operator or finance"


def usual_thresholds() -> list[int]:
    return [80, 100]


class Budget(models.Model):
    """Of a team, of a project or of one job. A job counts against all three."""

    team = models.OneToOneField(Team, null=True, blank=True, on_delete=models.CASCADE, related_name="budget")
    project = models.OneToOneField(Project, null=True, blank=True, on_delete=models.CASCADE, related_name="budget")
    job = models.OneToOneField(Job, null=True, blank=True, on_delete=models.CASCADE, related_name="budget")
    amount = models.DecimalField(max_digits=26, decimal_places=10, validators=[MinValueValidator(0), _AT_MOST])
    period = models.CharField(max_length=8, choices=Period, default=Period.MONTH)
    hard = models.BooleanField(default=False, help_text="A soft budget only warns.")
    warn_at = models.JSONField(default=usual_thresholds, blank=True, help_text="Percentages of the amount.")
    since = models.DateTimeField(default=timezone.now, help_text="A one-off budget counts from here.")
    top_up = models.DecimalField(max_digits=26, decimal_places=10, default=Decimal(0))
    top_up_until = models.DateTimeField(null=True, blank=True)
    level = models.PositiveSmallIntegerField(choices=Level)
    set_by = models.CharField(max_length=200)

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=Q(team__isnull=False, project=None, job=None)
                | Q(team=None, project__isnull=False, job=None)
                | Q(team=None, project=None, job__isnull=False),
                name="budget_has_one_owner",
            )
        ]

    def __str__(self) -> str:
        return f"budget of {self.owner_name}"

    @property
    def owner(self) -> Team | Project | Job:
        owner = self.team or self.project or self.job
        assert owner is not None
        return owner

    @property
    def owner_name(self) -> str:
        return f"job {self.job_id}" if self.job_id else f"team {self.team}" if self.team else f"project {self.project}"

    def amount_at(self, moment: datetime) -> Decimal:
        return self.amount + (self.top_up if self.top_up_until and moment < self.top_up_until else 0)


class BudgetWarning(models.Model):
    """Its row keeps a warning from coming twice. A new period or a new amount arms it again."""

    budget = models.ForeignKey(Budget, on_delete=models.CASCADE, related_name="warnings", db_index=False)
    period_start = models.DateTimeField()
    amount = models.DecimalField(max_digits=26, decimal_places=10)
    kind = models.CharField(max_length=20, help_text="A percentage, forecast or exhausted.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["budget", "period_start", "amount", "kind"], name="warning_comes_once")
        ]

    def __str__(self) -> str:
        return f"warning:{self.pk}"


class LimitRequest(models.Model):
    """A member asks for more of a budget or a quota. It outlives the limit."""

    class State(models.TextChoices):
        OPEN = "open"
        APPROVED = "approved"
        DECLINED = "declined"
        WITHDRAWN = "withdrawn"

    project = models.ForeignKey(Project, on_delete=models.CASCADE, related_name="+")
    budget = models.ForeignKey(Budget, null=True, blank=True, on_delete=models.SET_NULL, related_name="requests")
    quota = models.ForeignKey(Quota, null=True, blank=True, on_delete=models.SET_NULL, related_name="requests")
    limit_name = models.CharField(max_length=300)
    unit = models.CharField(max_length=40, help_text="The currency, or what the quota counts.")
    more = models.DecimalField(
        max_digits=26, decimal_places=10, validators=[MinValueValidator(Decimal("0.001")), _AT_MOST]
    )
    lasting = models.BooleanField(default=False, help_text="Otherwise it lapses with this month or quarter.")
    reason = models.CharField(max_length=1000)
    asked_by = models.ForeignKey(User, on_delete=models.PROTECT, related_name="+")
    asked_at = models.DateTimeField(default=timezone.now)
    state = models.CharField(max_length=10, choices=State, default=State.OPEN)
    granted = models.DecimalField(max_digits=26, decimal_places=10, null=True, blank=True)
    answer = models.CharField(max_length=1000, blank=True)
    decided_by = models.CharField(max_length=200, blank=True)
    decided_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name = "request for more"
        verbose_name_plural = "requests for more"

    def __str__(self) -> str:
        return f"request:{self.pk}"
