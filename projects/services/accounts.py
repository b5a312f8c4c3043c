from collections.abc import Collection, Sequence
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from projects.access import Right, may, require, require_operator
from projects.actor import Actor
from projects.audit import record
from projects.crypto import digest, new_token
from projects.errors import Forbidden, Invalid, validate
from projects.models import ApiToken, Project, User
from projects.scopes import OutOfScope, Scope, checked_scopes
from projects.services.platform_roles import match_grants_to_flags
from projects.services.records import save_named
from projects.services.roles import remove_role, set_role

TOKEN_PREFIX = "gy_"


@transaction.atomic
def create_user(*, actor: Actor, username: str, password: str | None, email: str = "", operator: bool = False) -> User:
    user = User(username=username, email=email, is_superuser=operator)
    user.set_password(password)
    save_user(actor=actor, user=user)
    return user


@transaction.atomic
def save_user(*, actor: Actor, user: User, changed: Sequence[str] = ()) -> None:
    require_operator(actor)
    action = "user.created" if user._state.adding else "user.changed"
    user.is_staff = user.is_superuser
    save_named(user, field="username")
    match_grants_to_flags(user)
    standing = {"operator": user.is_superuser, "finance": user.is_finance, "auditor": user.is_auditor}
    record(actor, action, target=user, project=None, changed=list(changed), active=user.is_active, **standing)


@transaction.atomic
def set_password(*, actor: Actor, user: User, password: str) -> None:
    if actor.user != user:
        require_operator(actor)
    user.set_password(password)
    user.save(update_fields=["password"])
    record(actor, "user.password_changed", target=user)


@transaction.atomic
def create_service_account(
    *,
    actor: Actor,
    project: Project,
    name: str,
    role: str,
    expires_at: datetime | None = None,
    scopes: Collection[str] | None = None,
) -> tuple[User, str]:
    """The expiry and the scopes are those of its first token."""
    require(actor, Right.MANAGE, project)
    user = User(username=f"{name}@{project.slug}.service", service_of=project)
    user.set_unusable_password()
    save_named(user, field="username")
    record(actor, "service_account.created", target=user, project=project)
    set_role(actor=actor, user=user, scope=project, role=role)
    return user, create_token(actor=actor, user=user, name=name, expires_at=expires_at, scopes=scopes)[1]


@transaction.atomic
def retire_service_account(*, actor: Actor, account: User) -> None:
    """Its row stays, since jobs, charges and the audit trail name it."""
    assert account.service_of is not None
    require(actor, Right.MANAGE, account.service_of)
    for token in account.tokens.filter(revoked_at=None):
        revoke_token(actor=actor, token=token)
    remove_role(actor=actor, user=account, scope=account.service_of)
    if User.objects.filter(pk=account.pk, is_active=True).update(is_active=False):
        record(actor, "service_account.retired", target=account, project=account.service_of)


@transaction.atomic
def create_token(
    *, actor: Actor, user: User, name: str, expires_at: datetime | None = None, scopes: Collection[str] | None = None
) -> tuple[ApiToken, str]:
    """The second value is the token itself, which is stored nowhere."""
    _require_token_rights(actor, user)
    if expires_at and expires_at <= timezone.now():
        raise Invalid("This is in the past. Give a later time, or none.", field="expires_at")
    if user.service_of_id and not user.is_active:
        raise Invalid(f"{user} is retired. Create another service account.")
    # Or a token could make its own successor, and never expire. A person's unscoped one may set up a lasting account.
    is_confined = actor.scopes is not None or (actor.user and actor.user.service_of_id)
    if actor.expires_at and (actor.user == user or is_confined):
        expires_at = min(expires_at or actor.expires_at, actor.expires_at)
    value = new_token(TOKEN_PREFIX)
    token = ApiToken(user=user, name=name, digest=digest(value), hint=value[:8], expires_at=expires_at)
    token.scopes = _no_wider_than(actor, checked_scopes(scopes))
    validate(token)
    token.save()
    limits = {"scopes": token.scopes, "expires_at": expires_at and expires_at.isoformat()}
    record(actor, "token.created", target=token, project=user.service_of, user=user.username, **limits)
    return token, value


@transaction.atomic
def revoke_token(*, actor: Actor, token: ApiToken) -> None:
    _require_token_rights(actor, token.user)
    if ApiToken.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
        record(actor, "token.revoked", target=token, project=token.user.service_of, user=token.user.username)


def _no_wider_than(actor: Actor, scopes: list[str] | None) -> list[str] | None:
    if actor.scopes is None:
        return scopes
    if wider := [scope for scope in scopes or () if scope not in actor.scopes]:
        raise OutOfScope(f"A token cannot give a scope that it lacks itself: {', '.join(wider)}.", scope=wider[0])
    return scopes or [scope for scope in Scope.values if scope in actor.scopes]


def _require_token_rights(actor: Actor, user: User) -> None:
    if actor.user == user or actor.is_operator or (user.service_of and may(actor, Right.MANAGE, user.service_of)):
        return
    raise Forbidden("You can manage only your own tokens, and those of your projects' service accounts.")
