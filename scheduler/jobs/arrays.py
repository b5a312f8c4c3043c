"""An array's tasks. A retry of the failed ones is a job of its own, and counts as part of the first."""

from collections import Counter

from django.db.models import Count, Prefetch, Q, QuerySet

from scheduler.jobs.models import Attempt, Job, Task
from scheduler.jobs.states import State


def is_array(job: Job) -> bool:
    return "array" in job.spec or "frames" in job.spec


def family_of(job: Job) -> QuerySet[Job]:
    """The first job, and then its retries."""
    first = job.retry_of_id or job.pk
    return Job.objects.filter(Q(pk=first) | Q(retry_of=first)).order_by("id")


def latest_tasks(job: Job) -> QuerySet[Task]:
    """Each index as its newest job has it. A retry that was cancelled leaves its task failed, to be retried again."""
    family = list(family_of(job).values_list("id", flat=True))
    tasks = Task.objects.filter(job__in=family)
    if len(family) > 1:
        tasks = tasks.exclude(job__in=family[1:], state=State.CANCELLED)
        tasks = tasks.filter(pk__in=tasks.order_by("index", "-id").distinct("index").values("id"))
    return tasks.order_by("index")


def count_states(tasks: QuerySet[Task]) -> Counter[str]:
    return Counter(dict(tasks.order_by().values_list("state").annotate(Count("id"))))


def with_last_attempt(tasks: QuerySet[Task]) -> QuerySet[Task]:
    """Gives each task `last_attempts`, which holds one or none."""
    newest = Attempt.objects.order_by("-id")[:1]
    return tasks.prefetch_related(Prefetch("attempts", newest, to_attr="last_attempts"))
