from decimal import Decimal

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone

from billing.gpu_names import words

_NOT_NEGATIVE = [MinValueValidator(Decimal(0))]


class Hardware(models.Model):
    """Something that was bought: a GPU server, a server with CPUs only, or shared equipment such as a switch."""

    name = models.CharField(max_length=128, unique=True)
    quantity = models.PositiveIntegerField(
        default=1,
        validators=[MinValueValidator(1), MaxValueValidator(100_000)],
        help_text="How many alike. Every other value is for one of them.",
    )
    gpu_model = models.CharField(
        "GPU model",
        max_length=100,
        blank=True,
        help_text="Whole words of the name that the nodes report, such as A100.",
    )
    gpus = models.PositiveIntegerField("GPUs", default=0, validators=[MaxValueValidator(10_000)])
    cpus = models.PositiveIntegerField(
        "CPUs",
        default=0,
        validators=[MaxValueValidator(100_000)],
        help_text="For a server without GPUs. What has neither is shared equipment, and counts as overhead.",
    )
    purchase_price = models.DecimalField(max_digits=14, decimal_places=2, validators=_NOT_NEGATIVE)
    purchased_on = models.DateField()
    life_months = models.PositiveIntegerField(
        "useful life in months", validators=[MinValueValidator(1), MaxValueValidator(600)]
    )
    residual_value = models.DecimalField(max_digits=14, decimal_places=2, default=Decimal(0), validators=_NOT_NEGATIVE)
    retired_on = models.DateField(null=True, blank=True, help_text="The first day on which it no longer served.")
    host_watts = models.DecimalField(
        max_digits=8,
        decimal_places=1,
        default=Decimal(0),
        validators=_NOT_NEGATIVE,
        help_text="Its average draw without its GPUs, which is not measured.",
    )
    watts_per_gpu = models.DecimalField(
        "watts per GPU",
        max_digits=8,
        decimal_places=1,
        null=True,
        blank=True,
        validators=_NOT_NEGATIVE,
        help_text="The average draw to assume while a GPU is not measured.",
    )

    kept_by_finance = True

    class Meta:
        ordering = ["name"]
        verbose_name, verbose_name_plural = "hardware item", "hardware"

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        errors = {}
        if self.gpus and not words(self.gpu_model):
            errors["gpu_model"] = "Give a word of the GPUs' name, such as A100."
        if self.gpu_model and not self.gpus:
            errors["gpus"] = "Say how many of these GPUs it has."
        if None not in (self.residual_value, self.purchase_price) and self.residual_value > self.purchase_price >= 0:
            errors["residual_value"] = "This is more than the purchase price."
        if self.retired_on and self.purchased_on and self.retired_on < self.purchased_on:
            errors["retired_on"] = "This is before its purchase."
        if errors:
            raise ValidationError(errors)


class SiteCost(models.Model):
    """What running the site costs from a day on, until a later one takes over."""

    effective_from = models.DateField(unique=True, default=timezone.localdate)
    tariff = models.DecimalField(
        max_digits=12, decimal_places=6, validators=_NOT_NEGATIVE, help_text="The price of a kWh."
    )
    pue = models.DecimalField(
        "PUE",
        max_digits=5,
        decimal_places=3,
        default=Decimal(1),
        validators=[MinValueValidator(Decimal(1)), MaxValueValidator(Decimal(10))],
        help_text="All of the site's energy, divided by that of its computers, such as 1.4.",
    )
    overhead_per_month = models.DecimalField(
        max_digits=14,
        decimal_places=2,
        default=Decimal(0),
        validators=_NOT_NEGATIVE,
        help_text="Fixed costs, such as space, staff and support.",
    )

    kept_by_finance = True

    class Meta:
        ordering = ["-effective_from"]

    def __str__(self) -> str:
        return f"site costs from {self.effective_from}"


class FleetEnergy(models.Model):
    """What the GPUs of one model drew on one day, held by a job or not, over the GPU-seconds that were measured."""

    day = models.DateField()
    gpu_model = models.CharField(max_length=200)
    joules = models.FloatField(default=0)
    seconds = models.FloatField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["day", "gpu_model"], name="one_energy_sum_a_day")]

    def __str__(self) -> str:
        return f"{self.gpu_model} on {self.day}"


class EnergyMark(models.Model):
    """The last reading of a card, from which the next is counted."""

    card = models.CharField(max_length=200, primary_key=True)
    at = models.DateTimeField()
    energy_j = models.FloatField(null=True)

    def __str__(self) -> str:
        return self.card
