"""How often a password may be guessed. The tries are in PostgreSQL, so the limits hold without Redis."""

from datetime import timedelta

from django.utils import timezone
from django.utils.crypto import salted_hmac

from portal.identity.models import PasswordTry
from portal.identity.rates import RateLimited
from projects.addresses import network_of
from projects.models import AuditRecord

_FROM_AN_ADDRESS, _ADDRESS_WINDOW = 10, timedelta(minutes=5)
_AT_A_NAME, _NAME_WINDOW = 30, timedelta(hours=1)
_ADDRESS_IS_KNOWN_FOR = timedelta(days=90)


def begin_try(username: str, address: str | None) -> PasswordTry:
    """Counts as a failure until the caller deletes it. An unknown name is limited like a known one."""
    name_digest = salted_hmac("gpuyard.password-try", username, algorithm="sha256").hexdigest()
    this = PasswordTry.objects.create(address=network_of(address), name_digest=name_digest)
    others = PasswordTry.objects.exclude(pk=this.pk)
    if others.filter(address=this.address, at__gt=this.at - _ADDRESS_WINDOW).count() >= _FROM_AN_ADDRESS:
        message, wait = "Too many sign-ins from your address have failed. Wait five minutes.", _ADDRESS_WINDOW
    elif (
        others.filter(name_digest=name_digest, at__gt=this.at - _NAME_WINDOW).count() >= _AT_A_NAME
        and not _has_signed_in_from(username, address)  # So that nobody can lock another out.
    ):
        message = "Too many sign-ins with this name have failed. Wait an hour, or sign in from where you did before."
        wait = _NAME_WINDOW
    else:
        return this
    this.delete()
    raise RateLimited(message, wait_s=wait.total_seconds())


def forget_old_tries() -> None:
    PasswordTry.objects.filter(at__lt=timezone.now() - _NAME_WINDOW).delete()


def _has_signed_in_from(username: str, address: str | None) -> bool:
    recent = AuditRecord.objects.filter(at__gt=timezone.now() - _ADDRESS_IS_KNOWN_FOR, action="user.signed_in")
    return recent.filter(actor=username, address=address).exists()
