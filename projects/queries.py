from collections.abc import Sequence

from django.db.models import Prefetch, Q, QuerySet

from projects.access import Right, allowed_projects, granted_projects, project_with_right
from projects.actor import Actor
from projects.crypto import decrypt
from projects.errors import Forbidden, Invalid, quoted, suggest
from projects.models import ApiToken, Membership, Project, Secret, Storage, Team, User
from projects.sql.reads import prepared


def only_project(actor: Actor) -> Project:
    """The project that a job goes to when it names none."""
    projects = list(granted_projects(actor.user, Right.SUBMIT)[:21]) or list(allowed_projects(actor, Right.SUBMIT)[:21])
    if not projects:
        raise Forbidden("You have the member role in no project. Ask a project's manager for it.")
    if len(projects) > 1:
        raise Invalid(f"Name one of your projects: {', '.join(map(str, projects[:20]))}.", field="project")
    return projects[0]


def project_to_submit_in(actor: Actor, slug: str) -> Project:
    return project_with_right(actor, Right.SUBMIT, slug or only_project(actor).slug)


def memberships_of(place: Project | Team) -> QuerySet[Membership]:
    """A project's own roles, and those that come from its team."""
    if isinstance(place, Team):
        scope = Q(team=place)
    else:
        scope = Q(project=place) | Q(team=place.team_id) if place.team_id else Q(project=place)
    return Membership.objects.filter(scope).select_related("user", "team").order_by("user__username", "id")


def service_accounts_of(project: Project) -> QuerySet[User]:
    """With their roles, and the tokens that are not revoked."""
    tokens = Prefetch("tokens", ApiToken.objects.filter(revoked_at=None).order_by("id"))
    return project.service_accounts.order_by("-is_active", "username").prefetch_related(tokens, "memberships")


def own_tokens(actor: Actor) -> QuerySet[ApiToken]:
    if actor.user is None:
        return ApiToken.objects.none()
    return ApiToken.objects.filter(user=actor.user, revoked_at=None).order_by("-id")


def secret_values(project: Project, names: list[str]) -> dict[str, str]:
    """For a job's launch only: no page or route shows these."""
    if not names:
        return {}
    return {name: decrypt(ciphertext) for name, ciphertext in _stored_secrets(project.pk, list(names))}


@prepared
def _stored_secrets(project_id: int, names: list[str]) -> QuerySet[Secret, tuple[str, str]]:
    return Secret.objects.filter(project=project_id, name__in=names).values_list("name", "ciphertext")


def storages_named(names: Sequence[str]) -> list[Storage]:
    known = {storage.name: storage for storage in Storage.objects.all()}
    for name in names:
        if name not in known:
            raise Invalid(f"There is no storage {quoted(name)}. {suggest(name, known)}", field="storages")
    return [known[name] for name in names]
