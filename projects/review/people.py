"""Who can do what, as far as the actor may review it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models import Exists, Max, OuterRef, Prefetch, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce, Greatest
from django.utils import timezone

from projects.access import (
    audited_projects,
    audited_teams,
    get_project,
    get_team,
    managed_teams,
    nameable_projects,
    visible_teams,
)
from projects.actor import Actor
from projects.errors import Forbidden
from projects.models import BY_HAND, ApiToken, Membership, Project, Team, User

Scope = Project | Team | None
COLUMNS = (
    *("username", "name", "email", "account", "active", "last_active_at", "kind", "role", "project", "team", "group"),
    *("token", "scopes", "token_last_used_at", "token_expires_at", "flags"),
)


@dataclass(frozen=True, slots=True)
class Holding:
    """With neither a project nor a team, a platform role."""

    role: str
    group: str = BY_HAND
    project: Project | None = None
    team: Team | None = None


@dataclass(frozen=True, slots=True)
class Person:
    user: User
    last_active_at: datetime | None
    flags: list[str]
    roles: list[Holding]
    tokens: list[tuple[ApiToken, list[str]]]


def reviews_anything(actor: Actor) -> bool:
    return actor.audits or audited_projects(actor).exists() or managed_teams(actor).exists()


def get_scope(actor: Actor, project: str | None = None, team: str | None = None) -> Scope:
    """None is all that the actor may review."""
    scope: Scope = None
    if project:
        scope = get_project(actor, project, nameable_projects)
    elif team:
        scope = get_team(actor, team, audited_teams if actor.audits else visible_teams)
    require_reviewer(actor, scope)
    return scope


def require_reviewer(actor: Actor, scope: Scope) -> None:
    own: QuerySet[Any] = audited_projects(actor) if isinstance(scope, Project) else audited_teams(actor)
    if not (own.contains(scope) if scope else reviews_anything(actor)):
        raise Forbidden(f"This is for {f'the managers of {scope}' if scope else 'managers'}, auditors and operators.")


def accounts(actor: Actor, scope: Scope, *, text: str = "", flagged: bool = False) -> QuerySet[User]:
    """For `people`. A manager sees no platform role, and no person's own tokens."""
    roles, tokens = _roles(actor, scope), _live_tokens(actor)
    has_role, has_token = Exists(roles.filter(user=OuterRef("pk"))), Exists(tokens.filter(user=OuterRef("pk")))
    used = ApiToken.objects.filter(user=OuterRef("pk")).values("user").annotate(at=Max("last_used_at")).values("at")
    users = User.objects.annotate(last_active_at=Greatest("last_login", Subquery(used)))
    if actor.audits and scope is None:
        on_platform = Q(is_superuser=True) | Q(is_finance=True) | Q(is_auditor=True)
        users = users.filter(Q(is_active=True) | has_role | has_token | on_platform)
    else:
        users = users.filter(has_role)
    if text:
        fields = ("username", "email", "first_name", "last_name")
        users = users.filter(Q(*((f"{name}__icontains", text) for name in fields), _connector=Q.OR))
    if flagged:
        unused = tokens.alias(at=Coalesce("last_used_at", "created_at")).filter(
            user=OuterRef("pk"), at__lt=_stale_before()
        )
        users = users.alias(seen=Coalesce("last_active_at", "date_joined"))
        users = users.filter(Q(is_active=False) | Q(seen__lt=_stale_before()) | Exists(unused))
    related = Prefetch("memberships", roles, "roles"), Prefetch("tokens", tokens, "live_tokens"), "platform_grants"
    return users.order_by("username").prefetch_related(*related)


def people(actor: Actor, users: Iterable[Any]) -> Iterator[Person]:
    for user in users:
        roles = [Holding(it.role, it.group, it.project, it.team) for it in user.roles]
        stale = (user.last_active_at or user.date_joined) < _stale_before()
        flags = ["stale"] * stale if user.is_active else ["deactivated"]
        tokens = [(token, _token_flags(token)) for token in user.live_tokens]
        yield Person(user, user.last_active_at, flags, [*_platform_roles(actor, user), *roles], tokens)


def rows_of(found: Iterable[Person]) -> Iterator[dict[str, Any]]:
    """One for each account, each of its roles and each of its tokens."""
    for person in found:
        user = person.user
        row = dict.fromkeys(COLUMNS) | {"username": user.username, "name": user.get_full_name(), "email": user.email}
        row |= {"account": "service" if user.service_of_id else "person", "active": user.is_active}
        row |= {"last_active_at": person.last_active_at, "flags": " ".join(person.flags)}
        yield row | {"kind": "account"}
        for it in person.roles:
            place = {"project": it.project and it.project.slug, "team": it.team and it.team.slug}
            yield row | {"kind": "role", "role": it.role, "group": it.group or None} | place
        for token, flags in person.tokens:
            facts = {"token_last_used_at": token.last_used_at, "token_expires_at": token.expires_at}
            scopes, flagged = " ".join(token.scopes or ["all"]), " ".join(person.flags + flags)
            yield row | {"kind": "token", "token": str(token), "scopes": scopes, "flags": flagged} | facts


def _roles(actor: Actor, scope: Scope) -> QuerySet[Membership]:
    """A project's include its team's, and a team's those of its projects."""
    roles = Membership.objects.select_related("project", "team").order_by("team__slug", "project__slug", "group")
    if isinstance(scope, Team):
        return roles.filter(Q(team=scope) | Q(project__team=scope))
    projects = Project.objects.filter(pk=scope.pk) if scope else audited_projects(actor)
    seen = Q(project__in=projects) | Q(team__in=projects.values("team"))
    return roles.filter(seen if scope else seen | Q(team__in=audited_teams(actor)))


def _live_tokens(actor: Actor) -> QuerySet[ApiToken]:
    tokens = ApiToken.objects.filter(revoked_at=None).exclude(expires_at__lte=timezone.now()).order_by("id")
    return tokens if actor.audits else tokens.filter(user__service_of__in=audited_projects(actor))


def _platform_roles(actor: Actor, user: User) -> Iterator[Holding]:
    for role in user.platform_roles if actor.audits else ():
        groups = sorted(grant.group for grant in user.platform_grants.all() if grant.role == role)
        yield from (Holding(role.value, group) for group in groups or [BY_HAND])


def _token_flags(token: ApiToken) -> list[str]:
    unused = (token.last_used_at or token.created_at) < _stale_before()
    return ["unused"] * unused + ["never_expires"] * (token.expires_at is None)


def _stale_before() -> datetime:
    return timezone.now() - timedelta(days=settings.GPUYARD_STALE_AFTER_DAYS)
