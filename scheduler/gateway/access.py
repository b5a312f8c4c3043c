"""Who may reach into a job."""

from projects.access import require_user
from projects.actor import Actor
from projects.errors import Forbidden
from projects.scopes import Scope, require_scope
from scheduler.gateway.queries import is_notebook
from scheduler.jobs.models import Job
from scheduler.jobs.services import may_cancel


def may_enter(actor: Actor, job: Job) -> bool:
    """Whoever is inside a job can end it, so the same people may do both."""
    return may_cancel(actor, job)


def require_entry(actor: Actor, job: Job) -> None:
    require_user(actor)
    require_scope(actor, Scope.ENTER)
    if not may_enter(actor, job):
        raise Forbidden(f"Only the member who submitted it, or a manager of {job.project}, can enter this job.")


def require_calling(actor: Actor, job: Job) -> None:
    """For a job that the actor sees. Any role may call its port, but a notebook is as good as a shell."""
    require_user(actor)
    require_scope(actor, Scope.CALL)
    if is_notebook(job):
        require_entry(actor, job)
