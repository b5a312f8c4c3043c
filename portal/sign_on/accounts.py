"""Which account an identity has. Only the issuer and the subject decide: a name or an address may be anybody's."""

import re
from itertools import chain, count

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import connection, transaction
from django.db.models import Q
from django.utils import timezone

from portal.identity.models import TerminalLogin
from portal.sign_on import provider, standing
from portal.sign_on.claims import Claims
from portal.sign_on.errors import NotAccepted, NotLinked
from portal.sign_on.models import Identity
from portal.sign_on.rules import apply_rules
from projects.access import require_operator
from projects.actor import SYSTEM, Actor
from projects.audit import record
from projects.errors import Invalid, validate
from projects.models import User
from projects.services.accounts import create_user, revoke_token

_LIKE_AN_ACCOUNT = "An account here has the same name or e-mail address."


def account_for(claims: Claims, refresh_token: str) -> User:
    """For somebody whom the provider has just signed in. Their roles are brought up to date."""
    with transaction.atomic():
        identity = Identity.objects.select_for_update().filter(issuer=claims.issuer, subject=claims.subject).first()
        if admitted := standing.is_admitted(claims.groups):
            identity = identity or _first_visit(claims)
            if identity.user and identity.user.is_active:
                standing.confirm(identity, claims, refresh_token)
                _update_profile(identity.user, claims)
        elif identity:
            standing.lapse(identity, standing.NOT_ADMITTED)
    # Raised only now, so that what was learned is kept.
    if not admitted or identity is None:
        raise NotAccepted("The provider does not show you in a group that may use GPUyard. Ask an operator.")
    if identity.user is None:
        raise NotLinked(
            f"{_LIKE_AN_ACCOUNT} That does not prove it is yours, so an operator must link you to it, or give you one "
            "of your own. They find you in the admin, under Sign-on identities."
        )
    if not identity.user.is_active:
        raise NotAccepted("Your GPUyard account is switched off. Ask an operator.")
    return identity.user


@transaction.atomic
def link(*, actor: Actor, user: User, subject: str, keep_password: bool = False) -> Identity:
    """Let the provider's subject sign in as this user."""
    require_operator(actor)
    if user.service_of_id:
        raise Invalid("A service account has only tokens.", field="user")
    if not provider.is_on():
        raise Invalid("Single sign-on is off. Set GPUYARD_OIDC_ISSUER first.")
    issuer = provider.issuer_name()
    known = Identity.objects.select_for_update().filter(issuer=issuer, subject=subject).first()
    identity = known or Identity(issuer=issuer, subject=subject)
    if former := Identity.objects.filter(user=user).exclude(pk=identity.pk).first():
        if former.issuer == issuer:
            raise Invalid(f"{user} is linked to {former} already. Delete that link first.", field="user")
        _drop_groups(former)
        former.delete()
    if identity.user not in (None, user):
        _release(actor, identity)
    identity.user, identity.problem = user, ""
    # Or the tokens of somebody who never signs in would outlast their leaving.
    identity.confirmed_at = identity.confirmed_at or timezone.now()
    validate(identity)
    identity.save()
    if not keep_password and user.has_usable_password():
        user.set_unusable_password()
        user.save(update_fields=["password"])
    record(actor, "identity.linked", target=user, issuer=issuer, subject=subject, password=user.has_usable_password())
    return identity


@transaction.atomic
def give_own_account(*, actor: Actor, identity: Identity) -> None:
    require_operator(actor)
    if identity.user:
        raise Invalid(f"{identity} has an account already.")
    _make_account(actor, identity)


@transaction.atomic
def unlink(*, actor: Actor, identity: Identity) -> None:
    require_operator(actor)
    _release(actor, identity)
    identity.delete()


def _release(actor: Actor, identity: Identity) -> None:
    _drop_groups(identity)
    if (user := identity.user) and not user.has_usable_password():  # Nobody vouches for that account any more.
        standing.end_sessions(user)
        TerminalLogin.objects.filter(approved_by=user).delete()
        for token in user.tokens.filter(revoked_at=None):
            revoke_token(actor=actor, token=token)
    record(actor, "identity.unlinked", target=user or identity, issuer=identity.issuer, subject=identity.subject)


def _drop_groups(identity: Identity) -> None:
    identity.groups, identity.groups_confirmed_at, identity.refresh_ciphertext = [], None, ""
    identity.confirmed_at, identity.lapsed = None, False
    apply_rules(identity)


def _first_visit(claims: Claims) -> Identity:
    with connection.cursor() as cursor:  # One at a time, so that two newcomers cannot pick the same name.
        cursor.execute("SELECT pg_advisory_xact_lock(hashtextextended('gpuyard.first-sign-on', 0))")
    profile = {"name": claims.name, "email": claims.email, "email_verified": claims.email_verified}
    identity, is_new = Identity.objects.get_or_create(issuer=claims.issuer, subject=claims.subject, defaults=profile)
    alike = Q(username__iexact=_wanted_name(identity)) | (Q(email__iexact=claims.email) if claims.email else Q())
    if is_new and User.objects.filter(alike).exclude(identity__issuer=claims.issuer).exists():
        identity.problem = _LIKE_AN_ACCOUNT
        identity.save()
    elif is_new:
        _make_account(SYSTEM, identity)
    return identity


def _make_account(actor: Actor, identity: Identity) -> None:
    wanted = _wanted_name(identity)
    names = chain([wanted], (f"{wanted}-{number}" for number in count(2)))
    name = next(name for name in names if not User.objects.filter(username__iexact=name).exists())
    identity.user, identity.problem = create_user(actor=actor, username=name, password=None), ""
    identity.save()
    record(actor, "identity.linked", target=name, issuer=identity.issuer, subject=identity.subject, password=False)


def _wanted_name(identity: Identity) -> str:
    # Only ASCII, so that nobody passes for another with a look-alike letter. Nor for a service account.
    name = re.sub(r"[^a-z0-9@.+_-]+", "-", (identity.name or identity.email).lower())[:120].strip("-.")
    return re.sub(r"\.service$", "-service", name) or "user"


def _update_profile(user: User, claims: Claims) -> None:
    given = {"first_name": claims.first_name, "last_name": claims.last_name, "email": _mailbox(claims)}
    for field, value in given.items():
        setattr(user, field, value or getattr(user, field))
    user.save(update_fields=list(given))


def _mailbox(claims: Claims) -> str:
    """Notices go there, and nothing else depends on it. Entra never says whether an address is verified."""
    try:
        validate_email(claims.email)
    except ValidationError:
        return ""
    return "" if claims.email_verified is False else claims.email
