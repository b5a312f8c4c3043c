from django.db import models
from django.utils import timezone

# Django looks for the app's models here.
from portal.identity.models import PasswordTry, TerminalLogin  # noqa: F401
from portal.roles.models import Process  # noqa: F401
from portal.sign_on.models import GroupRule, Identity  # noqa: F401
from projects.models import User


class StoredReply(models.Model):
    """The first reply to a request that carried an idempotency key."""

    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="+", db_index=False)
    key = models.CharField(max_length=64)
    fingerprint = models.CharField(max_length=64)
    ciphertext = models.TextField()  # A reply may show a new token.
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "key"], name="one_reply_per_key")]

    def __str__(self) -> str:
        return self.key
