"""How the pool is divided: the policy, weights, quotas and windows of time."""

from datetime import datetime
from decimal import Decimal

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import F, Q
from django.utils import timezone

from billing.gpu_names import matches, words
from projects.errors import quoted
from projects.models import Project, Team, User
from scheduler.core.types import Policy
from scheduler.inventory.models import Device, Node
from scheduler.jobs.units import MAX_DURATION_S
from scheduler.scaling.models import NodePool

_DEFAULTS = Policy()
_DAY_S = 86_400
_AT_MOST_A_YEAR = MaxValueValidator(MAX_DURATION_S)
_ONE_OWNER = Q(project__isnull=True) ^ Q(team__isnull=True)


class PoolPolicy(models.Model):
    """The operator's choices. There is at most one row, and without it the defaults apply."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1, editable=False)
    share_gpus = models.BooleanField(
        "share GPUs", default=False, help_text="Jobs of one project may share a GPU. Its memory is not fenced."
    )
    preemption = models.BooleanField(
        default=_DEFAULTS.preemption, help_text="Preemptible jobs make way for higher priorities and for owners."
    )
    min_run_s = models.PositiveIntegerField(
        "minimum run (seconds)",
        default=int(_DEFAULTS.min_run_s),
        validators=[_AT_MOST_A_YEAR],
        help_text="No job is preempted sooner after its start.",
    )
    reserve_after_s = models.PositiveIntegerField(
        "reserve after (seconds)",
        default=int(_DEFAULTS.reserve_after_s or 0),
        validators=[_AT_MOST_A_YEAR],
        help_text="After this wait, the oldest job gets a firm start.",
    )
    usage_half_life_s = models.PositiveIntegerField(
        "half-life of usage (seconds)",
        default=int(_DEFAULTS.usage_half_life_s),
        validators=[MinValueValidator(60), _AT_MOST_A_YEAR],
        help_text="Usage this old counts half in fair share.",
    )
    max_reservation_s = models.PositiveIntegerField(
        "longest reservation (seconds)",
        default=14 * _DAY_S,
        validators=[_AT_MOST_A_YEAR],
        help_text="For a project's managers; operators may book longer. 0 leaves booking to operators.",
    )

    class Meta:
        verbose_name = verbose_name_plural = "scheduling policy"
        constraints = [models.CheckConstraint(condition=Q(id=1), name="one_pool_policy")]

    def __str__(self) -> str:
        return "scheduling policy"


class Share(models.Model):
    """A weight in fair share: of a team, of a project, or of a user inside a project. Without one it is 1."""

    team = models.ForeignKey(Team, null=True, blank=True, on_delete=models.CASCADE, related_name="+")
    project = models.ForeignKey(Project, null=True, blank=True, on_delete=models.CASCADE, related_name="+")
    user = models.ForeignKey(User, null=True, blank=True, on_delete=models.CASCADE, related_name="+")
    weight = models.DecimalField(
        max_digits=8,
        decimal_places=2,
        default=Decimal(1),
        validators=[MinValueValidator(Decimal("0.01"))],
        help_text="Twice the weight earns twice the share, when all want more.",
    )

    class Meta:
        verbose_name = "fair-share weight"
        constraints = [
            models.CheckConstraint(
                condition=_ONE_OWNER & (Q(user__isnull=True) | Q(team__isnull=True)),
                name="share_has_one_owner",
                violation_error_message="Choose a team, a project, or a project and one of its users.",
            ),
            models.UniqueConstraint(
                fields=["team", "project", "user"],
                nulls_distinct=False,
                name="one_share_per_owner",
                violation_error_message="This already has a weight. Change that one.",
            ),
        ]

    def __str__(self) -> str:
        return f"weight of {f'{self.user} in ' if self.user else ''}{self.project or self.team}"


class QuotaResource(models.TextChoices):
    GPUS = "gpus", "GPUs"
    CPUS = "cpus", "CPUs"
    MEMORY = "memory", "GiB of memory"
    JOBS = "jobs", "running jobs"


class Quota(models.Model):
    """A grant to a team or a project. Grants of one resource add up."""

    team = models.ForeignKey(Team, null=True, blank=True, on_delete=models.CASCADE, related_name="quotas")
    project = models.ForeignKey(Project, null=True, blank=True, on_delete=models.CASCADE, related_name="quotas")
    resource = models.CharField(max_length=8, choices=QuotaResource, default=QuotaResource.GPUS)
    gpu_model = models.CharField("GPU model", max_length=100, blank=True, help_text="Such as H100. Empty is any.")
    mig_profile = models.CharField(
        "MIG profile", max_length=40, blank=True, help_text="Counts slices such as 1g.10gb, and no whole GPUs."
    )
    guarantee = models.DecimalField(
        max_digits=12,
        decimal_places=3,
        default=Decimal(0),
        validators=[MinValueValidator(0)],
        help_text="Kept for the owner. While idle, it is lent to preemptible jobs.",
    )
    ceiling = models.DecimalField(
        max_digits=12,
        decimal_places=3,
        null=True,
        blank=True,
        validators=[MinValueValidator(0)],
        help_text="The most that the owner's jobs hold at once. Empty is no limit.",
    )
    starts_at = models.DateTimeField(null=True, blank=True)
    ends_at = models.DateTimeField(
        null=True, blank=True, help_text="From then on it counts as zero. Delete it to lift the limit."
    )

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=_ONE_OWNER,
                name="quota_has_one_owner",
                violation_error_message="Choose either a project or a team.",
            )
        ]

    def __str__(self) -> str:
        what = " ".join(filter(None, (self.gpu_model, self.mig_profile, self.get_resource_display())))
        return f"quota of {self.project or self.team} for {what}"

    def clean(self) -> None:
        if faults := self._amount_faults() | self._hardware_faults():
            raise ValidationError(faults)

    def _amount_faults(self) -> dict[str, str]:
        guarantee, faults = self.guarantee or 0, {}
        if self.ceiling is None and not guarantee:
            faults["ceiling"] = "Give a guarantee, a ceiling or both."
        if self.ceiling is not None and self.ceiling < guarantee:
            faults["ceiling"] = "This is below the guarantee."
        if self.resource == QuotaResource.JOBS and guarantee:
            faults["guarantee"] = "A number of jobs can only be capped. Give a ceiling instead."
        if self.resource == QuotaResource.JOBS and (self.ceiling or 0) % 1:
            faults["ceiling"] = "Give a whole number of jobs."
        if self.starts_at and self.ends_at and self.ends_at <= self.starts_at:
            faults["ends_at"] = "This is not after the start."
        elif self._state.adding and self.ends_at and self.ends_at <= timezone.now():
            # An ended ceiling counts as zero, so a mistyped year would stop all the owner's jobs from starting.
            faults["ends_at"] = "This is in the past."
        return faults

    def _hardware_faults(self) -> dict[str, str]:
        """A misspelt model would cap nothing, and nobody would notice."""
        if self.resource != QuotaResource.GPUS:
            return {name: "This is only for GPUs." for name in ("gpu_model", "mig_profile") if getattr(self, name)}
        known = set(Device.objects.order_by().values_list("model", "mig_profile").distinct())
        known |= {(model, "") for model in NodePool.objects.filter(gpus__gt=0).values_list("gpu_model", flat=True)}
        names, profiles = sorted({name for name, _ in known}), sorted({profile for _, profile in known} - {""})
        faults = {}
        unknown = names and not any(matches(self.gpu_model, name) for name in names)
        if self.gpu_model and (unknown or not words(self.gpu_model)):
            faults["gpu_model"] = f"No GPU is a {quoted(self.gpu_model)}. The pool has {', '.join(names) or 'none'}."
        if self.mig_profile and known and self.mig_profile not in profiles:
            faults["mig_profile"] = (
                f"No slice is a {quoted(self.mig_profile)}. The pool has {', '.join(profiles) or 'none'}."
            )
        return faults


class Window(models.Model):
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField(db_index=True)
    note = models.CharField(max_length=200, blank=True)
    created_by = models.CharField(max_length=200, editable=False)
    cancelled_at = models.DateTimeField(null=True, blank=True, editable=False)

    class Meta:
        abstract = True
        constraints = [
            models.CheckConstraint(condition=Q(ends_at__gt=F("starts_at")), name="%(class)s_ends_after_it_starts")
        ]

    @property
    def over_at(self) -> datetime:
        return min(self.ends_at, self.cancelled_at or self.ends_at)

    @property
    def state(self) -> str:
        now = timezone.now()
        if self.cancelled_at:
            return "cancelled"
        return "upcoming" if now < self.starts_at else "active" if now < self.ends_at else "ended"


def not_over(now: datetime) -> Q:
    return Q(cancelled_at=None, ends_at__gt=now)


class Reservation(Window):
    """GPUs that a project has booked. Its jobs use them without naming the reservation."""

    project = models.ForeignKey(Project, on_delete=models.PROTECT, related_name="reservations")
    resources = models.JSONField(help_text="As in a job file.")
    simulated = models.BooleanField(default=False)
    placements = models.JSONField(editable=False)
    trouble = models.TextField(blank=True, help_text="Set while some of its GPUs are out, and no others are free.")
    metered_until = models.DateTimeField(null=True, editable=False)

    def __str__(self) -> str:
        return f"reservation:{self.pk}"


class Maintenance(Window):
    """No job starts on these nodes if its time limit reaches into the period."""

    nodes = models.ManyToManyField(Node, related_name="maintenance")

    class Meta(Window.Meta):
        verbose_name = "maintenance window"

    def __str__(self) -> str:
        return f"maintenance:{self.pk}"
