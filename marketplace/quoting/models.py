from datetime import datetime

from django.db import models
from django.db.models import Q

from marketplace.quoting.results import Range
from projects.models import Project, User
from scheduler.jobs.models import Job


class ForwardPlans(models.Model):
    """The one current set. Like `JobForecast` it is unlogged: it is rewritten often, and made anew after a crash."""

    made_at = models.DateTimeField()
    took_s = models.FloatField()
    mark = models.CharField(max_length=200)
    plans = models.BinaryField()

    def __str__(self) -> str:
        return f"plans of {self.made_at}"


class Forecast(models.Model):
    """Each range is null as a whole where nothing can be said."""

    made_at = models.DateTimeField()
    learned = models.BooleanField(help_text="Run times came from history, and not only from time limits.")
    start_early = models.DateTimeField(null=True, blank=True)
    start_likely = models.DateTimeField(null=True, blank=True)
    start_late = models.DateTimeField(null=True, blank=True)
    finish_early = models.DateTimeField(null=True, blank=True)
    finish_likely = models.DateTimeField(null=True, blank=True)
    finish_late = models.DateTimeField(null=True, blank=True)

    class Meta:
        abstract = True

    @property
    def start(self) -> Range | None:
        return _range(self.start_early, self.start_likely, self.start_late)

    @start.setter
    def start(self, times: Range | None) -> None:
        self.start_early, self.start_likely, self.start_late = _columns(times)

    @property
    def finish(self) -> Range | None:
        return _range(self.finish_early, self.finish_likely, self.finish_late)

    @finish.setter
    def finish(self, times: Range | None) -> None:
        self.finish_early, self.finish_likely, self.finish_late = _columns(times)


class JobForecast(Forecast):
    """The latest, for a job that waits or runs."""

    # With no constraint, writing one takes no lock on its job's row.
    job = models.OneToOneField(
        Job, primary_key=True, on_delete=models.DO_NOTHING, db_constraint=False, related_name="forecast"
    )

    def __str__(self) -> str:
        return f"forecast of job:{self.pk}"


class KeptQuote(models.Model):
    id = models.UUIDField(primary_key=True)
    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="+")
    project = models.ForeignKey(Project, on_delete=models.CASCADE, related_name="+")
    made_at = models.DateTimeField(db_index=True)
    request = models.CharField(max_length=64, help_text="A digest of what decides the job's price and start.")
    offers = models.JSONField(null=True, blank=True, help_text="By option. Null once an unordered quote is old.")

    def __str__(self) -> str:
        return f"quote:{self.pk}"


class Outcome(Forecast):
    """What was said of a job before it was submitted. What really happened is on the job."""

    job = models.OneToOneField(Job, primary_key=True, on_delete=models.CASCADE, related_name="outcome")
    # Null for a job that came with no quote: this is then what a quote would have said.
    quote = models.ForeignKey(KeptQuote, null=True, blank=True, on_delete=models.SET_NULL, related_name="outcomes")
    option = models.CharField(max_length=200, blank=True)
    starts_now = models.BooleanField()
    expected = models.DecimalField(max_digits=26, decimal_places=10, null=True, blank=True)
    ceiling = models.DecimalField(max_digits=26, decimal_places=10, null=True, blank=True)
    guess = models.JSONField(null=True, blank=True, help_text="The forecast before calibration, until it has taught.")

    class Meta:
        indexes = [
            models.Index(fields=["made_at"], name="outcomes_by_time"),
            models.Index(fields=["job"], condition=Q(guess__isnull=False), name="outcomes_to_learn"),
        ]

    def __str__(self) -> str:
        return f"outcome of job:{self.pk}"


def _range(early: datetime | None, likely: datetime | None, late: datetime | None) -> Range | None:
    return Range(early, likely, late) if early and likely and late else None


def _columns(times: Range | None) -> tuple[datetime | None, datetime | None, datetime | None]:
    return (times.early, times.likely, times.late) if times else (None, None, None)
