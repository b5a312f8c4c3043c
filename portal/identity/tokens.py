"""From a request's credentials to the Actor that services take."""

from dataclasses import replace
from datetime import datetime, timedelta

from django.contrib import auth
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from portal.identity.job_lease import is_leased
from portal.identity.sessions import SessionStore
from projects.actor import Actor
from projects.crypto import digest
from projects.errors import Unauthenticated
from projects.models import ApiToken, User
from projects.scopes import implied
from projects.sql.reads import first, prepared
from scheduler.jobs import tokens as job_tokens

_LAST_USE_PRECISION = timedelta(minutes=1)


def bearer_token(authorization: str) -> str | None:
    scheme, _, token = authorization.strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def actor_for_token(token: str, address: str | None = None) -> Actor | None:
    if token.startswith(job_tokens.PREFIX):
        attempt = job_tokens.attempt_for(token)
        if attempt is None or not is_leased(attempt):
            return None
        return Actor(name=f"job:{attempt.job_id}", job_id=attempt.job_id, attempt_id=attempt.pk, address=address)
    return _actor_for("digest", digest(token), address)


def actor_for_token_id(token_id: int) -> Actor | None:
    """For a request that showed the token earlier, and is still going on."""
    return _actor_for("pk", token_id, None, counts_as_use=False)


@prepared
def _usable(value: str | int, now: datetime, *, by: str) -> QuerySet[ApiToken]:
    usable = ApiToken.objects.filter(Q(expires_at=None) | Q(expires_at__gt=now), revoked_at=None, user__is_active=True)
    return usable.select_related("user__identity").filter(**{by: value}).order_by()


def _actor_for(by: str, value: str | int, address: str | None, *, counts_as_use: bool = True) -> Actor | None:
    now = timezone.now()
    found = first(_usable(value, now, by=by))
    if found is None or not _is_vouched_for(found.user):
        return None
    if counts_as_use and (found.last_used_at is None or now - found.last_used_at > _LAST_USE_PRECISION):
        ApiToken.objects.filter(pk=found.pk).update(last_used_at=now, last_used_from=address)
    scopes = None if found.scopes is None else implied(found.scopes)
    return replace(Actor.of(found.user, address), expires_at=found.expires_at, token_id=found.pk, scopes=scopes)


def _is_vouched_for(user: User) -> bool:
    """An account with no password of its own is only as good as the sign-on provider's last word."""
    identity = getattr(user, "identity", None)
    return identity is None or user.has_usable_password() or identity.is_vouched_for


def address_of(request: HttpRequest) -> str | None:
    return request.META.get("REMOTE_ADDR") or None


def session_actor(request: HttpRequest) -> Actor:
    if not isinstance(request.user, User):
        raise Unauthenticated("Sign in first.")
    return Actor.of(request.user, address_of(request))


def actor_for_session(session_key: str | None) -> Actor | None:
    """Where there is no request to read it from, as on a socket or at the gateway."""
    request = HttpRequest()
    request.session = SessionStore(session_key)
    user = auth.get_user(request)
    return Actor.of(user) if isinstance(user, User) else None
