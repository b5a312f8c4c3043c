from django.db.models import Q, QuerySet

from projects.errors import NotFound, quoted, suggest
from projects.models import Project, Volume
from scheduler.jobs.models import Attempt, Job
from scheduler.jobs.states import ENDED


def volumes_of(project: Project) -> QuerySet[Volume]:
    return project.volumes.filter(deleted_at=None).select_related("storage")


def get_volume(project: Project, name: str) -> Volume:
    volumes = volumes_of(project)
    if "\0" not in name and (volume := volumes.filter(name=name).first()):
        return volume
    raise NotFound(f"{project} has no volume {quoted(name)}. {suggest(name, volumes.values_list('name', flat=True))}")


def attempts_mounting(volume: Volume) -> QuerySet[Attempt]:
    """Of any age, so narrow it by something indexed."""
    own = Q(task__revision=None, job__spec__volumes__has_key=volume.name)
    of_replica = Q(task__revision__spec__volumes__has_key=volume.name)
    return Attempt.objects.filter(own | of_replica, job__project=volume.project_id, job__simulated=False)


def unfinished_jobs_with(volume: Volume) -> list[int]:
    jobs = Job.objects.filter(project=volume.project_id, spec__volumes__has_key=volume.name).exclude(state__in=ENDED)
    replicas = attempts_mounting(volume).filter(ended_at=None)
    return sorted({*jobs.values_list("id", flat=True), *replicas.values_list("job", flat=True)})
