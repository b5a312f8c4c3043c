"""The pool went on after its backup was taken. What it did is forgotten, and must not be mistaken for anything new."""

from datetime import datetime, timedelta

from django.contrib.sessions.models import Session
from django.db import connection, transaction
from django.utils import timezone

from scheduler.jobs.models import Job, Member
from scheduler.jobs.moves import lock_jobs
from scheduler.jobs.states import ENDED, Reason, State
from scheduler.jobs.stopping import stop_job

# More than a pool can have used, by the hour. People read a job's id, and a project's is part of a Unix user id.
_IDS_AN_HOUR, _JOBS_AN_HOUR, _PROJECTS_AN_HOUR = 3_600_000, 36_000, 60
_MARGIN = timedelta(hours=1)


def skip_used_ids(taken_at: datetime) -> str:
    """SQL. Ids live on outside the database: a member's on its host, a job's in the name of its checkpoint folder.

    The step grows with the backup's age, so a second restore of it also passes all that the first has given out.
    """
    hours = (max(timezone.now() - taken_at, timedelta(0)) + _MARGIN) / timedelta(hours=1)
    return f"""
        SELECT setval(format('%I.%I', schemaname, sequencename), coalesce(last_value, 0) + CASE sequencename
            WHEN 'scheduler_job_id_seq' THEN {int(hours * _JOBS_AN_HOUR)}
            WHEN 'projects_project_id_seq' THEN {int(hours * _PROJECTS_AN_HOUR)}
            ELSE {int(hours * _IDS_AN_HOUR)} END)
        FROM pg_sequences WHERE data_type = 'bigint'::regtype AND sequenceowner = current_user;"""


@transaction.atomic
def forget_the_gap() -> list[int]:
    """Gives the jobs that it has cancelled: those that must not run twice, and may have run since."""
    Session.objects.all().delete()  # Their owners may have signed out.
    once = Job.objects.filter(spec__rerun=False).exclude(state__in=ENDED)
    unlaunched = Member.objects.filter(released=False, phase=Member.ASSIGNED).values("attempt__job")
    doubtful = once.filter(tasks__state=State.QUEUED) | once.filter(pk__in=unlaunched)
    jobs = lock_jobs(set(doubtful.values_list("pk", flat=True)))
    message = "The pool was restored from a backup, and it may have run since. Its job file says rerun: false."
    for job in jobs.values():
        stop_job(job, Reason.CANCELLED, message)
    connection.run_on_commit.clear()  # Hints for Redis, where nobody listens yet.
    return sorted(jobs)
