"""Sums of the ledger by day. They hold nothing of their own, and can be made anew from it."""

from decimal import Decimal

from django.db import models

OWNER_DIMENSIONS = ("project_id", "team_id", "user_id", "simulated")
DIMENSIONS = ("project_id", "team_id", "user_id", "scenario", "gpu_model", "simulated")
JOB_DIMENSIONS = (*DIMENSIONS, "reference", "job_name")
MONTHLY_KEY = ("month", "project_id", "reference")
RANKED_BY = ("cost", "idle_cost", "idle_gpu_seconds")


def _sum() -> "models.DecimalField[Decimal | None, Decimal | None]":
    """Null where no line had any."""
    return models.DecimalField(max_digits=44, decimal_places=16, null=True)


class DailySums(models.Model):
    day = models.DateField()
    project_id = models.BigIntegerField()
    team_id = models.BigIntegerField(null=True)
    user_id = models.BigIntegerField(null=True)
    simulated = models.BooleanField()

    cost = _sum()
    idle_cost = _sum()
    gpu_seconds = _sum()
    busy_gpu_seconds = _sum()
    idle_gpu_seconds = _sum()
    unpriced_gpu_seconds = _sum()
    credits = _sum()
    corrections = _sum()
    gpu_cost = _sum()
    cpu_cost = _sum()
    ram_cost = _sum()
    storage_cost = _sum()
    egress_cost = _sum()
    energy_cost = _sum()
    cpu_seconds = _sum()
    ram_gib_seconds = _sum()
    storage_gib_seconds = _sum()
    egress_gib = _sum()
    energy_kwh = _sum()

    class Meta:
        abstract = True


class DailyOwnerCost(DailySums):
    """The fewest rows, for budgets and for the totals on every page."""

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["day", *OWNER_DIMENSIONS], nulls_distinct=False, name="one_daily_owner_cost"
            )
        ]
        indexes = [models.Index(fields=["project_id", "day"], name="daily_owner_cost_of_project")]

    def __str__(self) -> str:
        return f"{self.day} {self.cost}"


class DailyCost(DailySums):
    scenario = models.TextField()
    gpu_model = models.TextField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["day", *DIMENSIONS], nulls_distinct=False, name="one_daily_cost")
        ]
        indexes = [models.Index(fields=["project_id", "day"], name="daily_cost_of_project")]

    def __str__(self) -> str:
        return f"{self.day} {self.cost}"


class DailyJobCost(DailySums):
    scenario = models.TextField()
    gpu_model = models.TextField()
    reference = models.TextField()
    job_name = models.TextField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["day", *JOB_DIMENSIONS], nulls_distinct=False, name="one_daily_job_cost")
        ]

    def __str__(self) -> str:
        return f"{self.day} {self.reference} {self.cost}"


# From the coarsest to the finest.
LEVELS: dict[type[DailyOwnerCost | DailyCost | DailyJobCost], tuple[str, ...]] = {
    DailyOwnerCost: OWNER_DIMENSIONS,
    DailyCost: DIMENSIONS,
    DailyJobCost: JOB_DIMENSIONS,
}


class MonthlyJobCost(models.Model):
    """Only for ranking jobs, which reads every row of a period. So the rows are narrow, and hold floats."""

    month = models.DateField()
    project_id = models.BigIntegerField()
    cost = models.FloatField(null=True)
    idle_cost = models.FloatField(null=True)
    idle_gpu_seconds = models.FloatField(null=True)
    reference = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=MONTHLY_KEY, name="one_monthly_job_cost")]

    def __str__(self) -> str:
        return f"{self.month:%Y-%m} {self.reference} {self.cost}"


class UnsummedCharge(models.Model):
    """A line that the sums lack so far. A trigger on the ledger adds it, so posting waits for no shared row."""

    charge_id = models.BigIntegerField(primary_key=True)

    def __str__(self) -> str:
        return str(self.charge_id)


class SumsZone(models.Model):
    """One row: the time zone whose days the sums follow. Whoever changes the sums locks it."""

    name = models.CharField(max_length=64)

    def __str__(self) -> str:
        return self.name
