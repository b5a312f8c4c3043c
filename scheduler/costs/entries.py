"""Finance's rates and corrections, checked against the queues and jobs that billing knows only by name."""

from datetime import date
from decimal import Decimal

from billing.corrections import post_correction
from billing.ledger import Account
from billing.models import Charge, Rate
from billing.services import add_rates
from projects.access import require_finance
from projects.actor import Actor
from projects.errors import Invalid, quoted, suggest
from projects.models import Project
from scheduler.clusters.queries import cluster_names
from scheduler.costs.accounts import account_of
from scheduler.jobs.models import Queue


def set_rate(*, actor: Actor, rate: Rate) -> Rate:
    require_finance(actor)
    queues = list(Queue.objects.values_list("name", flat=True))
    if rate.queue and rate.queue not in queues:
        raise Invalid(f"There is no queue {quoted(rate.queue)}. {suggest(rate.queue, queues)}", field="queue")
    if rate.cluster and rate.cluster not in (clusters := cluster_names()):
        advice = suggest(rate.cluster, clusters)
        raise Invalid(f"There is no cluster {quoted(rate.cluster)}. {advice}", field="cluster")
    return add_rates(actor=actor, rates=[rate])[0]


def correct_costs(
    *, actor: Actor, project: Project, amount: Decimal, reason: str, job: int | None = None, month: date | None = None
) -> Charge:
    """A job's own cost is final. A correction that names it stands beside that, and counts in all other sums."""
    require_finance(actor)
    account = Account(project_id=project.pk, reference="correction")
    if job is not None:
        account = _account_of_ended(project, job)
    return post_correction(actor=actor, account=account, amount=amount, reason=reason, month=month)


def _account_of_ended(project: Project, job_id: int) -> Account:
    if job := project.jobs.filter(pk=job_id).first():
        if not job.has_ended:
            raise Invalid(f"Job {job_id} has not ended, so its cost is not final yet.", field="job")
        return account_of(job)
    # The ledger remembers a job that retention has deleted.
    columns = ("project_id", "reference", "user_id", "job_name", "scenario", "queue", "preemptible", "simulated")
    if line := Charge.objects.filter(project=project, reference=f"job:{job_id}").values(*columns).first():
        return Account(**line)
    raise Invalid(f"{project} has no job {job_id}.", field="job")
