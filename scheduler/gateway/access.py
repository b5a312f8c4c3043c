"""Who may reach into a job."""

from projects.access import require_user
from projects.actor import Actor
from projects.scopes import Scope, require_scope
from scheduler.gateway.queries import is_notebook
from scheduler.jobs.models import Job
from scheduler.jobs.services import require_control


def require_entry(actor: Actor, job: Job) -> None:
    require_user(actor)
    require_scope(actor, Scope.ENTER)
    require_control(actor, job, to="enter this job")


def require_calling(actor: Actor, job: Job) -> None:
    """For a job that the actor sees. Any role may call its port, but a notebook is as good as a shell."""
    require_user(actor)
    require_scope(actor, Scope.CALL)
    if is_notebook(job):
        require_entry(actor, job)
