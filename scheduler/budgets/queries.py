"""Who sees a budget or a request, and who stands over it."""

from django.db.models import Q, QuerySet

from projects.access import Right, allowed_projects, costed_projects, costed_teams, managed_teams, may, require_user
from projects.actor import Actor
from projects.errors import NotFound
from projects.models import Project, Team, User
from projects.notices.audience import bookkeepers, managers_of, operators
from scheduler.budgets.models import Budget, Level, LimitRequest
from scheduler.jobs.models import Job

Owner = Team | Project | Job
UNDER_HARD_BUDGET = Q(project__budget__hard=True) | Q(project__team__budget__hard=True)  # of jobs


def visible_budgets(actor: Actor) -> QuerySet[Budget]:
    require_user(actor)
    projects = costed_projects(actor)
    seen = Q(project__in=projects) | Q(job__project__in=projects) | Q(team__in=costed_teams(actor))
    return Budget.objects.filter(seen).select_related("team", "project__team", "job__project__team").order_by("id")


def get_budget(actor: Actor, budget_id: int) -> Budget:
    if budget := visible_budgets(actor).filter(pk=budget_id).first():
        return budget
    raise NotFound(f"There is no budget {budget_id} that you can see.")


def budget_of(owner: Owner) -> QuerySet[Budget]:
    return Budget.objects.filter(**{str(owner._meta.model_name): owner})


def visible_requests(actor: Actor) -> QuerySet[LimitRequest]:
    require_user(actor)
    seen = Q(project__in=allowed_projects(actor))
    requests = LimitRequest.objects.filter(seen | Q(budget__isnull=False) if actor.keeps_books else seen)
    related = ("project", "asked_by", "quota", "budget__team", "budget__project__team", "budget__job__project__team")
    return requests.select_related(*related).order_by("-id")


def get_request(actor: Actor, request_id: int) -> LimitRequest:
    if found := visible_requests(actor).filter(pk=request_id).first():
        return found
    raise NotFound(f"There is no request {request_id} that you can see.")


def project_of(owner: Owner) -> Project | None:
    return owner.project if isinstance(owner, Job) else owner if isinstance(owner, Project) else None


def team_of(owner: Owner) -> Team | None:
    return owner if isinstance(owner, Team) else (owner.project if isinstance(owner, Job) else owner).team


def level_over(actor: Actor, owner: Owner) -> int:
    """The actor's `Level`, or 0 for none."""
    if actor.keeps_books:
        return Level.OPERATOR
    project, team = project_of(owner), team_of(owner)
    if team and managed_teams(actor).filter(pk=team.pk).exists():
        return Level.TEAM
    if project and may(actor, Right.MANAGE, project):
        return Level.PROJECT
    submitted_it = isinstance(owner, Job) and actor.user is not None and actor.user.pk == owner.owner_id
    return Level.MEMBER if submitted_it and project and may(actor, Right.SUBMIT, project) else 0


def may_change(actor: Actor, budget: Budget) -> bool:
    return level_over(actor, budget.owner) >= budget.level


def may_decide(actor: Actor, request: LimitRequest) -> bool:
    """Quotas are the operators'."""
    return may_change(actor, request.budget) if request.budget else actor.is_operator


def decidable_requests(actor: Actor) -> QuerySet[LimitRequest]:
    """Those for which `may_decide` holds, in one query."""
    requests = visible_requests(actor)
    if actor.keeps_books:
        return requests if actor.is_operator else requests.exclude(budget=None)
    teams, projects = managed_teams(actor), allowed_projects(actor, Right.MANAGE)
    of_team = Q(budget__team__in=teams) | Q(budget__project__team__in=teams) | Q(budget__job__project__team__in=teams)
    of_project = Q(budget__project__in=projects) | Q(budget__job__project__in=projects)
    own_job = Q(budget__job__owner=actor.user, budget__job__project__in=allowed_projects(actor, Right.SUBMIT))
    return requests.filter(
        of_team & Q(budget__level__lte=Level.TEAM)
        | of_project & Q(budget__level__lte=Level.PROJECT)
        | own_job & Q(budget__level__lte=Level.MEMBER)
    )


def keepers_of(budget: Budget | None) -> list[User]:
    """Whom to ask for more of a budget, or with None of a quota."""
    if budget and budget.level == Level.MEMBER and budget.job:
        return [budget.job.owner]
    if budget and budget.level == Level.PROJECT and (project := project_of(budget.owner)):
        return list(managers_of(project))
    if budget and budget.level == Level.TEAM and (team := team_of(budget.owner)):
        return list(managers_of(team))
    return list(bookkeepers() if budget else operators())
