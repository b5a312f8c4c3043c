from datetime import timedelta
from decimal import Decimal

from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator
from django.db import models
from django.db.models import F, Q
from django.db.models.lookups import GreaterThan
from django.utils import timezone

from billing.fleet.models import EnergyMark, FleetEnergy, Hardware, SiteCost
from billing.gpu_names import words
from billing.reports.models import DailyCost, DailyJobCost, DailyOwnerCost, MonthlyJobCost, SumsZone, UnsummedCharge
from billing.statements.models import ClosedMonth, Statement
from projects.models import Project, Team, User

__all__ = [
    "Charge",
    "ClosedMonth",
    "DailyCost",
    "DailyJobCost",
    "DailyOwnerCost",
    "EnergyMark",
    "FleetEnergy",
    "Hardware",
    "Kind",
    "Meter",
    "MonthlyJobCost",
    "Rate",
    "SiteCost",
    "Statement",
    "SumsZone",
    "UnsummedCharge",
]

# A search by time looks this far back for lines that reach into its period. The few longer ones have their own index.
LONG_LINE = timedelta(hours=2)
IS_LONG = Q(GreaterThan(F("ended_at") - F("started_at"), LONG_LINE))


class Meter(models.TextChoices):
    GPU = "gpu", "GPU"
    CPU = "cpu", "CPU"
    RAM = "ram", "GiB of memory"
    STORAGE = "storage", "GiB of storage"
    EGRESS = "egress", "GiB of egress"
    ENERGY = "energy", "kWh of energy"

    @property
    def is_held(self) -> bool:
        """Held things are priced by the hour, and the others by the amount used up."""
        return self not in (Meter.EGRESS, Meter.ENERGY)

    @property
    def unit(self) -> str:
        """What a rate is the price of."""
        return {"gpu": "GPU-hour", "cpu": "CPU-hour", "egress": "GiB", "energy": "kWh"}.get(self, "GiB-hour")

    @property
    def noun(self) -> str:
        return {"gpu": "GPU", "cpu": "CPU", "ram": "Memory"}.get(self, self.value.capitalize())

    def in_units(self, quantity: Decimal) -> Decimal:
        """A charge's quantity, in the unit of the rate."""
        return quantity / 3600 if self.is_held else quantity


class Kind(models.TextChoices):
    USAGE = "usage"
    CREDIT = "credit"
    CORRECTION = "correction"


class Rate(models.Model):
    """The price of one unit. A rate never changes: it ends on its last date, or a newer one takes over."""

    meter = models.CharField(max_length=16, choices=Meter)
    gpu_model = models.CharField(
        "GPU model", max_length=100, blank=True, help_text="Whole words of the name, such as A100. Empty matches all."
    )
    queue = models.CharField(max_length=40, blank=True, help_text="Empty matches all.")
    preemptible = models.BooleanField(null=True, blank=True, help_text="Empty matches both kinds of job.")
    cluster = models.CharField(max_length=40, blank=True, default="", db_default="", help_text="Empty matches all.")
    per_hour = models.DecimalField(
        "price",
        max_digits=14,
        decimal_places=6,
        validators=[MinValueValidator(Decimal(0), "A rate cannot be negative. To give money back, post a credit.")],
        help_text="Of one unit for an hour; for egress of a GiB, and for energy of a kWh.",
    )
    effective_from = models.DateTimeField(default=timezone.now)
    effective_until = models.DateTimeField(
        null=True, blank=True, help_text="Empty is until a newer rate takes over. After it, the earlier rate is back."
    )

    class Meta:
        ordering = ["meter", "gpu_model", "-effective_from"]
        constraints = [
            models.UniqueConstraint(
                fields=["meter", "gpu_model", "queue", "preemptible", "cluster", "effective_from"],
                nulls_distinct=False,
                name="one_rate_at_a_time",
            ),
            models.CheckConstraint(condition=Q(per_hour__gte=0), name="rate_is_not_negative"),
        ]

    def __str__(self) -> str:
        return f"{self.subject} at {self.per_hour.normalize():f} per {self.unit}"

    def clean(self) -> None:
        if self.meter != Meter.GPU:
            named = {"gpu_model": self.gpu_model, "queue": self.queue, "preemptible": self.preemptible is not None}
            if faults := {field: "Only a GPU rate names this." for field, given in named.items() if given}:
                raise ValidationError(faults)
        if self.meter == Meter.STORAGE and self.cluster:
            raise ValidationError({"cluster": "Storage has one price, whichever clusters reach it."})
        if self.gpu_model and not words(self.gpu_model):
            raise ValidationError({"gpu_model": "Give a word of the model's name, such as A100."})
        if self.effective_from and self.effective_until and self.effective_until <= self.effective_from:
            raise ValidationError({"effective_until": "This is not after the start."})

    @property
    def unit(self) -> str:
        return Meter(self.meter).unit

    @property
    def subject(self) -> str:
        """What it prices, such as "H100, preemptible, in the queue night"."""
        return ", ".join(filter(None, (self.gpu_model or Meter(self.meter).noun, self.terms)))

    @property
    def terms(self) -> str:
        kind = {None: "", True: "preemptible", False: "not preemptible"}[self.preemptible]
        where = self.queue and f"in the queue {self.queue}", self.cluster and f"in the cluster {self.cluster}"
        return ", ".join(filter(None, (kind, *where)))

    @property
    def scope(self) -> tuple[str, frozenset[str], str, bool | None, str]:
        """Rates of one scope follow each other in time."""
        return self.meter, words(self.gpu_model), self.queue, self.preemptible, self.cluster


def _quantity(help_text: str) -> "models.DecimalField[Decimal, Decimal]":
    return models.DecimalField(max_digits=38, decimal_places=16, default=Decimal(0), help_text=help_text)


class Charge(models.Model):
    """A line of the ledger. It lies within one month and one rate, and the database refuses to change it.

    Its amount and quantities are spread evenly over its period. Only `billing.ledger.post` writes one.
    """

    kind = models.CharField(max_length=16, choices=Kind, default=Kind.USAGE)
    project = models.ForeignKey(Project, on_delete=models.PROTECT, related_name="charges")
    team = models.ForeignKey(
        Team, null=True, on_delete=models.PROTECT, related_name="+", help_text="The project's, when this was posted."
    )
    user = models.ForeignKey(User, null=True, on_delete=models.PROTECT, related_name="+")
    reference = models.CharField(max_length=60, db_index=True, help_text="What it is billed to, such as job:12.")
    source = models.CharField(max_length=60, help_text="What held the units, such as member:34.")
    job_name = models.CharField(max_length=100, blank=True)
    scenario = models.CharField(max_length=40, blank=True)
    queue = models.CharField(max_length=40, blank=True)
    preemptible = models.BooleanField(default=False)
    simulated = models.BooleanField(default=False)
    node = models.CharField(max_length=128, blank=True)
    cluster = models.CharField(max_length=40, blank=True, default="", db_default="")
    gpu_model = models.CharField("GPU model", max_length=200, blank=True, help_text="On every line of a GPU job.")
    reservation = models.PositiveBigIntegerField(null=True, help_text="The booking that these GPUs were part of.")

    meter = models.CharField(max_length=16, choices=Meter, blank=True)
    sku = models.CharField(max_length=200, blank=True, help_text="A GPU's model and MIG profile, or a kind of storage.")
    units = models.DecimalField(max_digits=22, decimal_places=10, default=Decimal(0), help_text="How many were held.")
    quantity = _quantity("Unit-seconds of what is held, GiB of egress or kWh. Only usage has any.")
    busy = _quantity("The GPU-seconds known to be at work.")
    idle = _quantity("The GPU-seconds known to be idle. What is neither busy nor idle is unknown.")
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField()

    rate = models.ForeignKey(Rate, null=True, on_delete=models.PROTECT, help_text="Empty where no rate applied.")
    per_hour = models.DecimalField("price", max_digits=14, decimal_places=6, default=Decimal(0))
    amount = models.DecimalField(max_digits=26, decimal_places=10)
    currency = models.CharField(max_length=40)
    reason = models.CharField(max_length=500, blank=True)
    month = models.DateField(help_text="The first day of the month whose statement bills it.")
    late = models.BooleanField(default=False, help_text="Its own month had closed, so it corrects that in a later one.")
    posted_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["source", "meter", "sku", "started_at"], name="usage_is_posted_once"),
            models.CheckConstraint(condition=Q(ended_at__gt=F("started_at")), name="charge_has_a_duration"),
            models.CheckConstraint(condition=Q(kind=Kind.USAGE) | ~Q(reason=""), name="adjustment_has_a_reason"),
        ]
        indexes = [
            models.Index(fields=["project", "ended_at"]),
            models.Index(fields=["month", "project"]),
            models.Index(fields=["month"], condition=Q(kind=Kind.USAGE, rate=None), name="unpriced_usage"),
            models.Index(fields=["id"], condition=Q(kind=Kind.CORRECTION), name="corrections"),
            models.Index(fields=["started_at", "id"], name="charge_by_start"),
            models.Index(fields=["ended_at"], condition=IS_LONG, name="long_charge"),
        ]

    def __str__(self) -> str:
        return f"{self.reference} {self.meter or self.kind} {self.amount}"
