"""`gpuyard login` through a browser, which may be on another machine. It follows the outline of RFC 8628."""

import re
import secrets
from collections.abc import Collection
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from portal.identity.models import TerminalLogin
from portal.identity.rates import RateLimited, take
from projects.access import require_user
from projects.actor import Actor
from projects.addresses import network_of
from projects.audit import record
from projects.crypto import digest, new_token
from projects.errors import Forbidden, NotFound
from projects.models import ApiToken
from projects.scopes import checked_scopes
from projects.services.accounts import create_token

LASTS = timedelta(minutes=10)
ASK_EVERY_S = 2
_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"  # No vowels, so no words, and none that looks like a digit.
_STARTS_A_MINUTE, _ASKS_A_MINUTE, _CODES_A_MINUTE = 30, 1200, 20


class LoginExpired(NotFound):
    code = "login_expired"


class LoginDenied(Forbidden):
    code = "login_denied"


def start_login(
    *, address: str | None, machine: str, days: int, scopes: Collection[str] | None = None
) -> tuple[TerminalLogin, str]:
    """The second value is the secret with which the terminal collects its token."""
    _limit(f"login-start:{network_of(address)}", _STARTS_A_MINUTE, "Too many logins were started from your address.")
    secret = new_token("gyl_")
    login = TerminalLogin.objects.create(
        digest=digest(secret),
        code="".join(secrets.choice(_LETTERS) for _ in range(8)),
        machine="".join(filter(str.isprintable, machine)),
        address=address,
        scopes=checked_scopes(scopes),
        days=days,
        expires_at=timezone.now() + LASTS,
    )
    return login, secret


def waiting_login(actor: Actor, typed_code: str) -> TerminalLogin:
    _limit(f"login-code:{actor.name}", _CODES_A_MINUTE, "You have tried too many codes.")
    code = re.sub("[^A-Z0-9]", "", typed_code.upper())
    waiting = TerminalLogin.objects.filter(expires_at__gt=timezone.now(), approved_by=None, denied=False)
    if login := waiting.filter(code=code).first():
        return login
    raise NotFound("No login waits with this code. It lasts ten minutes, so run gpuyard login again.", field="code")


@transaction.atomic
def answer_login(*, actor: Actor, login: TerminalLogin, approve: bool) -> None:
    unanswered = TerminalLogin.objects.filter(pk=login.pk, approved_by=None, denied=False)
    if not unanswered.update(approved_by=require_user(actor) if approve else None, denied=not approve):
        raise NotFound("This login has been answered already.", field="code")
    action = "login.approved" if approve else "login.denied"
    record(actor, action, target=login, terminal_address=login.address, scopes=login.scopes)


@transaction.atomic
def collect_token(secret: str, address: str | None) -> tuple[ApiToken, str] | None:
    """None while nobody has answered. The token is made only now, so it is never stored."""
    _limit(f"login-ask:{network_of(address)}", _ASKS_A_MINUTE, "Your address asks too often.")
    unexpired = TerminalLogin.objects.filter(expires_at__gt=timezone.now()).select_for_update()
    if (login := unexpired.filter(digest=digest(secret)).first()) is None:
        raise LoginExpired("The code was not confirmed within ten minutes, or is used. Run gpuyard login again.")
    if login.denied or (login.approved_by and not login.approved_by.is_active):
        raise LoginDenied("The login was denied in the browser.")
    if (user := login.approved_by) is None:
        return None
    login.delete()
    expires_at = timezone.now() + timedelta(days=login.days)
    actor = Actor.of(user, address)
    return create_token(actor=actor, user=user, name=str(login), expires_at=expires_at, scopes=login.scopes)


def forget_old_logins() -> None:
    TerminalLogin.objects.filter(expires_at__lt=timezone.now()).delete()


def _limit(bucket: str, per_minute: int, what: str) -> None:
    if wait_s := take(bucket, per_minute).wait_s:
        raise RateLimited(f"{what} The limit is {per_minute:,} a minute.", wait_s=wait_s)
