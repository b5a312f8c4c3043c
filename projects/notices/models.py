from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone


class Notice(models.Model):
    """A message to one person, shown in the portal and perhaps e-mailed."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.CASCADE, related_name="notices")
    key = models.CharField(max_length=200, blank=True, help_text="A person is told of one key only once.")
    title = models.CharField(max_length=200)
    body = models.TextField(blank=True)
    link = models.CharField(max_length=500, blank=True, help_text="A path in the portal.")
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    read_at = models.DateTimeField(null=True, blank=True)
    mail_due_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "key"], condition=~Q(key=""), name="told_once")]
        indexes = [
            models.Index(fields=["user"], condition=Q(read_at=None), name="unread_notices"),
            models.Index(fields=["mail_due_at"], condition=Q(mail_due_at__isnull=False), name="notices_to_mail"),
        ]

    def __str__(self) -> str:
        return self.title


class JobNotices(models.TextChoices):
    NEVER = "never", "Never"
    FAILED = "failed", "When one fails"
    ENDED = "ended", "When one succeeds or fails"


class NoticeChoices(models.Model):
    """What a person wants to hear. One who has no row has the defaults."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, primary_key=True, on_delete=models.CASCADE, related_name="+")
    by_email = models.BooleanField(default=True)
    jobs = models.CharField(max_length=16, choices=JobNotices, default=JobNotices.FAILED)

    def __str__(self) -> str:
        return f"notices of {self.user}"
