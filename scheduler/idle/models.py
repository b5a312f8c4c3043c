from datetime import datetime

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q

from scheduler.jobs.models import Attempt, Job, Queue, Task

_MONTH_S = 30 * 86_400
_DURATION = [MinValueValidator(60), MaxValueValidator(_MONTH_S)]
SHORTEST_WARNING_S = 60


class IdleAction(models.TextChoices):
    FLAG = "flag", "Flag"
    WARN = "warn", "Flag and warn"
    STOP = "stop", "Flag, warn and stop"


class IdlePolicy(models.Model):
    """What happens to a queue's jobs whose GPUs do nothing. In a queue that has none, nothing does."""

    queue = models.OneToOneField(Queue, on_delete=models.CASCADE, related_name="idle_policy")
    action = models.CharField(max_length=8, choices=IdleAction, default=IdleAction.STOP)
    flag_after_s = models.PositiveIntegerField("flag after (seconds idle)", default=900, validators=_DURATION)
    warn_after_s = models.PositiveIntegerField("warn after (seconds idle)", default=1800, validators=_DURATION)
    stop_after_s = models.PositiveIntegerField("stop after (seconds idle)", default=3600, validators=_DURATION)
    startup_s = models.PositiveIntegerField(
        "start-up (seconds)",
        default=900,
        validators=[MaxValueValidator(_MONTH_S)],
        help_text="For this long, a program that has yet to use its GPUs is not idle.",
    )
    extension_s = models.PositiveIntegerField("longest extension (seconds)", default=7200, validators=_DURATION)
    max_extensions = models.PositiveIntegerField(
        "extensions", default=2, validators=[MaxValueValidator(1000)], help_text="How often an owner gets more time."
    )
    stop_notebooks = models.BooleanField(default=False, help_text="Even while someone works in them.")

    class Meta:
        verbose_name_plural = "idle policies"

    def __str__(self) -> str:
        return f"idle policy of {self.queue}"

    def clean(self) -> None:
        if None in (self.flag_after_s, self.warn_after_s, self.stop_after_s):
            return
        if self.action != IdleAction.FLAG and self.warn_after_s < self.flag_after_s:
            raise ValidationError({"warn_after_s": "The warning cannot come before the flag."})
        if self.action == IdleAction.STOP and self.notice_s < SHORTEST_WARNING_S:
            raise ValidationError({"stop_after_s": "The stop must come at least a minute after the warning."})

    @property
    def notice_s(self) -> int:
        return self.stop_after_s - self.warn_after_s


class IdleWatch(models.Model):
    """A running attempt under a policy. The row outlasts it only if it was stopped for being idle."""

    attempt = models.OneToOneField(Attempt, primary_key=True, on_delete=models.CASCADE, related_name="idle_watch")
    job = models.ForeignKey(Job, on_delete=models.CASCADE, related_name="idle_watches")
    gpus = models.FloatField(help_text="In whole GPUs.")
    # When its program was first seen running. It is cleared once the GPUs have worked.
    starting_since = models.DateTimeField(null=True)

    # Of the present spell. Only time that was seen idle counts, so `idle_s` can be less than the spell's age.
    idle_s = models.FloatField(default=0)
    seen_idle_at = models.DateTimeField(null=True)
    busy_s = models.FloatField(null=True)  # its agents' count of busy time, at that look
    flagged_at = models.DateTimeField(null=True)
    warned_at = models.DateTimeField(null=True)
    warned_idle_s = models.FloatField(null=True)

    kept_until = models.DateTimeField(null=True)
    extensions = models.PositiveIntegerField(default=0)

    stopped_at = models.DateTimeField(null=True)
    won_gpu_seconds = models.FloatField(default=0)
    reused_gpu_seconds = models.FloatField(default=0)
    settled = models.BooleanField(default=False, help_text="Its hours won back are final.")

    class Meta:
        indexes = [
            models.Index(fields=["attempt"], condition=Q(settled=False), name="open_idle_watches"),
            models.Index(fields=["-stopped_at"], condition=Q(stopped_at__isnull=False), name="idle_stops"),
        ]

    def __str__(self) -> str:
        return f"watch on attempt:{self.pk}"

    def is_kept(self, now: datetime) -> bool:
        return self.kept_until is not None and self.kept_until > now


class Resumption(models.Model):
    """A new job's task goes on from the checkpoint of one that was stopped."""

    task = models.OneToOneField(Task, primary_key=True, on_delete=models.CASCADE, related_name="resumption")
    stopped = models.ForeignKey(Task, on_delete=models.CASCADE, related_name="resumed_by")
    folder = models.CharField(max_length=50, help_text="That of the first task in the chain, as JOB-INDEX.")

    def __str__(self) -> str:
        return f"task:{self.pk} after task:{self.stopped_id}"
