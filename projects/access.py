"""Who may do what. Every read of a project's things starts from `allowed_projects`."""

from collections.abc import Callable
from enum import StrEnum

from django.db.models import Q, QuerySet

from projects.actor import Actor
from projects.errors import Forbidden, NotFound, quoted, suggest
from projects.models import Membership, Project, ProjectPermission, Role, Team, User
from projects.sql.reads import first, prepared, prepared_and_kept


class Right(StrEnum):
    VIEW = "view_project"
    SUBMIT = "submit_jobs"
    MANAGE = "manage_project"


ROLE_RIGHTS: dict[str, tuple[Right, ...]] = {
    Role.VIEWER: (Right.VIEW,),
    Role.MEMBER: (Right.VIEW, Right.SUBMIT),
    Role.MANAGER: (Right.VIEW, Right.SUBMIT, Right.MANAGE),
}
_LEAST_ROLE = {Right.VIEW: Role.VIEWER, Right.SUBMIT: Role.MEMBER, Right.MANAGE: Role.MANAGER}


def granted_projects(user: User | None, right: Right) -> QuerySet[Project]:
    """The projects where a role gives the right. It reads guardian's table directly, which takes one query."""
    if user is None or not user.is_active:
        return Project.objects.none()
    return _granted(user.pk, right)


def _granted(user_id: int, right: Right) -> QuerySet[Project]:
    grants = ProjectPermission.objects.filter(user=user_id, permission__codename=right.value)
    return Project.objects.filter(pk__in=grants.values("content_object"))


@prepared
def _granted_one(user_id: int, project_id: int, *, right: Right) -> QuerySet[Project, tuple[int]]:
    return _granted(user_id, right).filter(pk=project_id).values_list("id")


@prepared_and_kept
def _named(slug: str) -> QuerySet[Project]:
    return Project.objects.filter(slug=slug)


def allowed_projects(actor: Actor, right: Right = Right.VIEW) -> QuerySet[Project]:
    return Project.objects.all() if actor.is_operator else granted_projects(actor.user, right)


def costed_projects(actor: Actor) -> QuerySet[Project]:
    """Whose money the actor may see. Finance sees every project's, and nothing else of them."""
    return Project.objects.all() if actor.keeps_books else allowed_projects(actor)


def audited_projects(actor: Actor) -> QuerySet[Project]:
    """Whose audit trail and access the actor may read."""
    return Project.objects.all() if actor.audits else allowed_projects(actor, Right.MANAGE)


def nameable_projects(actor: Actor) -> QuerySet[Project]:
    """Those that the actor may name in the audit trail or a review, and so learn that they exist."""
    return Project.objects.all() if actor.audits else allowed_projects(actor)


def may(actor: Actor, right: Right, project: Project) -> bool:
    user = actor.user
    return actor.is_operator or bool(user and user.is_active and _granted_one(user.pk, project.pk, right=right))


def project_with_right(actor: Actor, right: Right, slug: str) -> Project:
    project = None if "\0" in slug else first(_named(slug.strip().lower()))
    if project is None or not may(actor, right, project):
        require(actor, right, project := get_project(actor, slug))  # One of these says why not.
    return project


def require(actor: Actor, right: Right, project: Project) -> None:
    if not may(actor, right, project):
        raise Forbidden(f"This takes the {_LEAST_ROLE[right]} role in {project}. Ask one of its managers.")


def require_manager(actor: Actor, scope: Project | Team) -> None:
    if isinstance(scope, Project):
        require(actor, Right.MANAGE, scope)
    elif not managed_teams(actor).contains(scope):
        raise Forbidden(f"This takes the manager role in the team {scope}.")


def require_operator(actor: Actor) -> None:
    if not actor.is_operator:
        raise Forbidden("Only an operator can do this.")


def require_finance(actor: Actor) -> None:
    if not actor.keeps_books:
        raise Forbidden("This takes the finance role, or an operator.")


def require_auditor(actor: Actor) -> None:
    if not actor.audits:
        raise Forbidden("This takes the auditor role, or an operator.")


def require_user(actor: Actor) -> User:
    if actor.user is None:
        raise Forbidden("A job's token can only read its own job. Use a personal token.")
    return actor.user


def budgeted_projects(actor: Actor) -> QuerySet[Project]:
    """Where the actor sets budgets."""
    return Project.objects.all() if actor.keeps_books else allowed_projects(actor, Right.MANAGE)


def managed_teams(actor: Actor) -> QuerySet[Team]:
    if actor.is_operator:
        return Team.objects.all()
    if actor.user is None:
        return Team.objects.none()
    return Team.objects.filter(pk__in=Membership.objects.filter(user=actor.user, role=Role.MANAGER).values("team"))


def visible_teams(actor: Actor) -> QuerySet[Team]:
    """The actor's own teams, and those of their projects."""
    if actor.is_operator or actor.user is None:
        return managed_teams(actor)
    own = Membership.objects.filter(user=actor.user).values("team")
    return Team.objects.filter(Q(pk__in=own) | Q(pk__in=allowed_projects(actor).values("team")))


def costed_teams(actor: Actor) -> QuerySet[Team]:
    return Team.objects.all() if actor.keeps_books else visible_teams(actor)


def audited_teams(actor: Actor) -> QuerySet[Team]:
    return Team.objects.all() if actor.audits else managed_teams(actor)


def get_team(actor: Actor, slug: str, among: Callable[[Actor], QuerySet[Team]] = visible_teams) -> Team:
    teams = {team.slug: team for team in among(actor)}
    if team := teams.get(slug.strip().lower()):
        return team
    raise NotFound(f"You have no team {quoted(slug)}. {suggest(slug, teams)}", field="team")


def get_project(actor: Actor, slug: str, among: Callable[[Actor], QuerySet[Project]] = allowed_projects) -> Project:
    visible = among(actor)
    if "\0" not in slug and (project := visible.filter(slug=slug.strip().lower()).first()):
        return project
    known = suggest(slug, visible.values_list("slug", flat=True)[:1000])
    raise NotFound(f"You have no project {quoted(slug)}. {known}", field="project")


def get_managed_project(actor: Actor, slug: str) -> Project:
    project = get_project(actor, slug)
    require(actor, Right.MANAGE, project)
    return project
