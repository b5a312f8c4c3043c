from django.db import models
from django.utils import timezone

from projects.models import User


class PasswordTry(models.Model):
    """A try that failed, or is still being checked, so that tries sent at once count too."""

    at = models.DateTimeField(default=timezone.now, db_index=True)
    address = models.CharField(max_length=64)
    name_digest = models.CharField(max_length=64)  # Keyed, since a password is often typed in the name's box.

    def __str__(self) -> str:
        return f"{self.address} at {self.at}"


class TerminalLogin(models.Model):
    """A `gpuyard login` that waits for its person to confirm a code in the portal."""

    digest = models.CharField(max_length=64, unique=True)  # of the secret that only the terminal has
    code = models.CharField(max_length=8, unique=True)
    machine = models.CharField(max_length=64)
    address = models.GenericIPAddressField(null=True, blank=True)
    scopes = models.JSONField(null=True, blank=True)
    days = models.PositiveSmallIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField()
    approved_by = models.ForeignKey(User, null=True, blank=True, on_delete=models.CASCADE, related_name="+")
    denied = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"gpuyard login on {self.machine}"

    @property
    def shown_code(self) -> str:
        return f"{self.code[:4]}-{self.code[4:]}"
