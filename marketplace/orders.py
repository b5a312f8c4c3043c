"""From what a user asks for to a job in the queue. Every way in orders here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from django.conf import settings
from django.db import transaction

from marketplace.isolation import require_isolation
from marketplace.quoting.changes import apply_change
from marketplace.quoting.keeping import Accepted, accept, record_order, require_within
from marketplace.quoting.nearest import nearest_possible, offering, with_time_limit
from projects.access import require_user
from projects.actor import Actor
from projects.errors import Invalid, quoted, suggest
from projects.models import Project
from projects.queries import project_to_submit_in
from projects.sql.kept_rows import unchanged_rows_kept
from scheduler.budgets.ceilings import Tariff
from scheduler.budgets.guard import require_affordable
from scheduler.clusters.queries import cluster_names
from scheduler.core.types import Node
from scheduler.errors import NeverFits
from scheduler.inventory.queries import load_pool
from scheduler.jobs.dependencies import Link, earlier_ids
from scheduler.jobs.models import Job, Queue
from scheduler.jobs.needs import encode_needs
from scheduler.jobs.possible import require_possible
from scheduler.jobs.queries import visible_jobs
from scheduler.jobs.services import Submission, submit_job
from scheduler.jobs.spec import JobSpec, parse_spec
from scheduler.jobs.units import format_duration
from scheduler.jobs.uploads import find_upload
from scheduler.scaling.likeness import with_nodes_to_come
from scheduler.sharing.queries import pool_policy, queues_for
from scheduler.volumes.mounts import Source, features_for, is_unfilled, sources_of


@unchanged_rows_kept()
def place_order(
    *, actor: Actor, document: Any, project: str = "", upload: str = "", quote: str = "", option: str = ""
) -> Job:
    """With a `quote`'s id, the job takes the change of that quote's `option`, and is held to its ceiling."""
    accepted = accept(actor, quote, option)
    submission = check_order(actor=actor, document=document, project=project, upload=upload, accepted=accepted)
    require_affordable(submission)
    if accepted is None:
        return submit_job(actor=actor, submission=submission)
    with transaction.atomic():
        job = submit_job(actor=actor, submission=submission)
        record_order(accepted, submission, job)
    return job


def check_order(
    *,
    actor: Actor,
    document: Any,
    project: str = "",
    upload: str = "",
    accepted: Accepted | None = None,
    pool: Sequence[Node] | None = None,
) -> Submission:
    """Refuse whatever is wrong with a job file's data, and change nothing. `project` serves if the file names none."""
    require_user(actor)
    spec = parse_spec(apply_change(document, accepted.offer.change) if accepted else document)
    slug = spec.project or project or (accepted and accepted.quote.project.slug)
    chosen = project_to_submit_in(actor, slug or "")
    sources = sources_of(chosen) if spec.volumes else {}
    if faults := [*_unknown_names(spec, chosen, sources), *_unsupported(spec)]:
        raise Invalid.of(faults)
    mounted = [sources[name] for name in spec.volumes]
    submission = Submission(
        spec=spec,
        project=chosen,
        queue=_queue(spec, chosen),
        needs=encode_needs(spec, (source.storage.name for source in mounted), features_for(mounted)),
        upload=find_upload(chosen, upload) if upload else None,
        after=_earlier_jobs(actor, spec),
    )
    pool = with_nodes_to_come(load_pool()) if pool is None else pool
    try:
        require_possible(spec, submission.needs, pool)
    except NeverFits as refusal:
        raise offering(refusal, nearest_possible(submission, pool)) from None
    require_isolation(submission, pool)
    estimate = Tariff(pool).estimate(submission)
    if accepted:
        require_within(accepted, estimate.ceiling)
    return replace(submission, ceiling=estimate.ceiling, first_hour=estimate.first_hour)


def _unknown_names(spec: JobSpec, project: Project, volumes: dict[str, Source]) -> Iterator[tuple[str, str]]:
    secrets = set(project.secrets.values_list("name", flat=True)) if spec.secrets else set()
    for name in spec.secrets:
        if name not in secrets:
            yield "secrets", f"{project} has no secret {quoted(name)}. {suggest(name, secrets)}"
    clusters = cluster_names() if spec.placement.clusters else []
    for name in spec.placement.clusters:
        if name not in clusters:
            yield "placement.clusters", f"There is no cluster {quoted(name)}. {suggest(name, clusters)}"
    for name in spec.volumes:
        if name not in volumes:
            yield "volumes", f"{project} has no volume {quoted(name)}. {suggest(name, volumes)}"
        elif is_unfilled(volumes[name]):
            yield "volumes", f"The data set {name} has no files yet. Ask an operator."


def _unsupported(spec: JobSpec) -> Iterator[tuple[str, str]]:
    if 0 < spec.resources.gpus < 1 and not pool_policy().share_gpus:
        yield "resources.gpus", "This pool does not share GPUs. Ask for a whole one, or ask an operator to allow it."
    if spec.served_port and not settings.GPUYARD_GATEWAY_URL:
        yield "port" if spec.port else "scenario", "This pool has no gateway to reach such a job by. Tell an operator."


def _queue(spec: JobSpec, project: Project) -> Queue:
    queues = {queue.name: queue for queue in queues_for(project.pk)}
    queue = queues.get(spec.queue) if spec.queue else next((it for it in queues.values() if it.is_default), None)
    if queue is None:
        fault = f"has no queue {quoted(spec.queue)} to use." if spec.queue else "has no default queue, so name one."
        raise Invalid(f"{project} {fault} {suggest(spec.queue or '', queues)}", field="queue")
    if spec.time_limit and queue.max_time_limit_s and spec.time_limit > queue.max_time_limit_s:
        longest = format_duration(queue.max_time_limit_s)
        advice = f"The queue {queue} allows at most {longest}. Shorten it, or pick another queue."
        raise Invalid(advice, field="time_limit", nearest=with_time_limit(longest).as_json())
    if spec.serves and queue.max_time_limit_s and not spec.time_limit:
        longest = format_duration(queue.max_time_limit_s)
        raise Invalid(f"The queue {queue} allows at most {longest}. Give a limit, or pick another.", field="time_limit")
    if queue.preemptible and not spec.rerun:
        raise Invalid(f"Jobs in the queue {queue} are preempted and run again. Pick another queue.", field="rerun")
    return queue


def _earlier_jobs(actor: Actor, spec: JobSpec) -> list[Job]:
    if not (wanted := list(earlier_ids(dict(spec)))):
        return []
    found = visible_jobs(actor).in_bulk([job_id for _, job_id in wanted])
    for key, job_id in wanted:
        if job_id not in found:
            raise Invalid(f"There is no job {job_id} in your projects.", field=key)
        if Link(key, job_id, state := found[job_id].state).is_broken:
            raise Invalid(f"Job {job_id} ended as {state}, so this one would never start.", field=key)
    return list(found.values())
