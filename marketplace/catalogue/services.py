"""Saving, sharing and running templates, and running a job again."""

from typing import Any

from django.db import transaction
from django.utils import timezone

from marketplace.catalogue.models import JobTemplate
from marketplace.orders import place_order
from projects.access import Right, may, require_user
from projects.actor import Actor
from projects.audit import record
from projects.errors import Forbidden, Invalid, NotFound
from projects.queries import project_to_submit_in
from projects.services.records import save_named
from scheduler.jobs.models import Job
from scheduler.jobs.spec import JobSpec, parse_spec
from scheduler.jobs.uploads import find_upload

MAX_TEMPLATES = 200  # for each user in each project


@transaction.atomic
def save_template(
    *, actor: Actor, name: str, document: Any, project: str = "", upload: str = "", shared: bool = False
) -> JobTemplate:
    """Only the job's spelling is checked here. Whether the pool can run it is asked when it is ordered."""
    owner, spec = require_user(actor), parse_spec(document)
    chosen = project_to_submit_in(actor, spec.project or project)
    if chosen.templates.filter(owner=owner).count() >= MAX_TEMPLATES:
        raise Invalid(f"You have {MAX_TEMPLATES} templates in {chosen}, which is the most. Delete one.", field="name")
    template = JobTemplate(name=_name(name), project=chosen, owner=owner, shared=shared, job=_without_project(spec))
    template.upload = find_upload(chosen, upload) if upload else None
    save_named(template, field="name")
    record(actor, "template.created", target=template, project=chosen, shared=shared)
    return template


def may_change(actor: Actor, template: JobTemplate) -> bool:
    """Members change their own templates, and managers also those shared with the project."""
    if actor.user is not None and actor.user.pk == template.owner_id:
        return may(actor, Right.SUBMIT, template.project)
    return template.shared and may(actor, Right.MANAGE, template.project)


@transaction.atomic
def change_template(
    *,
    actor: Actor,
    template: JobTemplate,
    name: str | None = None,
    document: Any = None,
    upload: str | None = None,
    shared: bool | None = None,
) -> JobTemplate:
    """None leaves a part as it is. An empty `upload` removes the files."""
    template = _locked_for(actor, template)
    changes: dict[str, Any] = {} if shared is None else {"shared": shared}
    if name is not None:
        changes["name"] = _name(name)
    if upload is not None:
        changes["upload"] = find_upload(template.project, upload) if upload else None
    if document is not None:
        spec = parse_spec(document)
        if spec.project not in (None, template.project.slug):
            raise Invalid(f"This template is in {template.project}. Save a new one for another.", field="project")
        changes["job"] = _without_project(spec)
    for field, value in changes.items():
        setattr(template, field, value)
    template.updated_at = timezone.now()
    save_named(template, field="name")
    details = {"changed": sorted(changes), "shared": template.shared}
    record(actor, "template.changed", target=template, project=template.project, **details)
    return template


@transaction.atomic
def delete_template(*, actor: Actor, template: JobTemplate) -> None:
    template = _locked_for(actor, template)
    record(actor, "template.deleted", target=template, project=template.project)
    template.delete()


def run_template(*, actor: Actor, template: JobTemplate) -> Job:
    upload = str(template.upload_id or "")
    return place_order(actor=actor, document=template.job, project=template.project.slug, upload=upload)


def run_again(*, actor: Actor, job: Job) -> Job:
    return place_order(actor=actor, document=job.spec, project=job.project.slug, upload=str(job.upload_id or ""))


def _locked_for(actor: Actor, template: JobTemplate) -> JobTemplate:
    locked = JobTemplate.objects.select_for_update().filter(pk=template.pk).first()
    if locked is None:
        raise NotFound("This template has just been deleted.")
    if not may_change(actor, locked):
        raise Forbidden(f"Only the member who saved it, or a manager of {locked.project}, can change this template.")
    return locked


def _name(typed: str) -> str:
    if not (name := " ".join(typed.split())):
        raise Invalid("Give the template a name.", field="name")
    if not name.isprintable():
        raise Invalid("A name cannot hold control characters.", field="name")
    return name


def _without_project(spec: JobSpec) -> dict[str, Any]:
    return {key: value for key, value in spec.standard().items() if key != "project"}
