from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from projects.webhooks.hosts import host_rule


class Destination(models.Model):
    """Where webhooks may be sent. With none, none is."""

    host = models.CharField(
        max_length=253,
        validators=[host_rule],
        help_text="A name such as hooks.example.com, all below one as *.example.com, or a network such as 10.2.0.0/16.",
    )
    port = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(65_535)],
        help_text="Leave it empty for the usual one: 443, or 80 for plain HTTP.",
    )
    plain_http = models.BooleanField("allow plain HTTP", default=False)

    class Meta:
        ordering = ["host", "port"]
        verbose_name = "webhook destination"

    def __str__(self) -> str:
        return f"{self.host}, port {self.port}" if self.port else self.host


class Webhook(models.Model):
    """Hears the events of a project, of a team and its projects, or with neither those of the whole pool."""

    project = models.ForeignKey("projects.Project", null=True, blank=True, on_delete=models.CASCADE, related_name="+")
    team = models.ForeignKey("projects.Team", null=True, blank=True, on_delete=models.CASCADE, related_name="+")
    url = models.CharField(max_length=2000)
    events = models.JSONField(default=list, blank=True, help_text="Types, or families such as job.*. Empty is all.")
    ciphertext = models.TextField(editable=False)
    old_ciphertext = models.TextField(blank=True, editable=False)
    old_secret_until = models.DateTimeField(null=True, blank=True)
    enabled = models.BooleanField(default=True)
    disabled_because = models.CharField(max_length=200, blank=True)
    resting_until = models.DateTimeField(null=True, blank=True, help_text="Its receiver is down, or asked for a pause.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.CheckConstraint(condition=Q(project=None) | Q(team=None), name="webhook_has_one_scope")]

    def __str__(self) -> str:
        # Not the address, whose path is often a secret.
        return f"webhook:{self.pk}"


class DeliveryState(models.TextChoices):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"


class Delivery(models.Model):
    """One event for one webhook. These rows are the outbox, and afterwards the log."""

    # No constraint, so that deleting a webhook cannot fail the change that is being published at that moment.
    webhook = models.ForeignKey(Webhook, on_delete=models.CASCADE, related_name="deliveries", db_constraint=False)
    event_id = models.CharField(max_length=40)
    type = models.CharField(max_length=60)
    body = models.TextField()
    state = models.CharField(max_length=16, choices=DeliveryState, default=DeliveryState.PENDING)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    due_at = models.DateTimeField(null=True, blank=True, default=timezone.now)
    failures = models.PositiveSmallIntegerField(default=0, help_text="Since it was published, or last sent again.")
    tries = models.JSONField(default=list, help_text="Each is {at, status, error}.")

    class Meta:
        verbose_name_plural = "deliveries"
        indexes = [models.Index(fields=["webhook", "due_at"], condition=Q(state="pending"), name="outbox")]

    def __str__(self) -> str:
        return self.event_id
