from django.db import models


class Role(models.TextChoices):
    WEB = "web"
    SCHEDULER = "scheduler"
    CHORES = "chores"
    BEAT = "beat"
    FORECASTS = "forecasts"


class Process(models.Model):
    """A process of the control plane, as it last reported. Its times are by the database's clock."""

    id = models.IntegerField(primary_key=True)  # Its own choice, with which it marks its connections.
    role = models.CharField(max_length=20)
    host = models.CharField(max_length=255)
    pid = models.IntegerField()
    version = models.CharField(max_length=100)
    leads = models.BooleanField()
    started_at = models.DateTimeField()
    steady_since = models.DateTimeField()  # It has reported without a break since then.
    seen_at = models.DateTimeField()
    clock_ahead_s = models.FloatField(null=True)
    # The mark of the file storage that it reaches. Empty if it cannot, and null if it has not looked.
    store = models.CharField(max_length=64, null=True)  # noqa: DJ001

    def __str__(self) -> str:
        return f"{self.role} on {self.host} (process {self.pid})"
