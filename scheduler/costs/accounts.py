from billing.ledger import Account
from scheduler.jobs.models import Job


def account_of(job: Job, *, node: str = "", gpu_model: str = "", cluster: str = "") -> Account:
    return Account(
        project_id=job.project_id,
        reference=job.reference,
        user_id=job.owner_id,
        job_name=job.name,
        scenario=job.spec.get("scenario", "batch"),
        queue=job.queue.name,
        preemptible=job.preemptible,
        simulated=job.simulated,
        node=node,
        gpu_model=gpu_model,
        cluster=cluster,
    )
