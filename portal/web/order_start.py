"""What the order page opens with: a scenario's preset, a template, a past job or nothing."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from django.http import HttpRequest

from marketplace.catalogue.models import JobTemplate, Kind, Preset, Scenario, kind_of
from marketplace.catalogue.presets import fitted_to_pool, presets_on_offer
from marketplace.catalogue.queries import get_scenario, get_template
from portal.web.job_advice import with_advice
from portal.web.summaries import Stock
from projects.access import Right, require, require_user
from projects.actor import Actor
from projects.errors import NotFound, quoted
from scheduler.jobs.queries import get_job, visible_jobs


@dataclass(frozen=True, slots=True)
class Start:
    title: str
    summary: str
    kind: Kind
    document: dict[str, Any]
    project: str
    upload: str = ""
    scenario: Scenario | None = None
    presets: Sequence[Preset] = ()
    preset: Preset | None = None
    template: JobTemplate | None = None
    notes: list[str] = field(default_factory=list)


def start_of(request: HttpRequest, actor: Actor, slug: str, stock: Sequence[Stock]) -> Start:
    if job_id := _number(request, "again", "job"):
        job = get_job(actor, job_id)
        require(actor, Right.SUBMIT, job.project)
        document = {key: value for key, value in job.spec.items() if key != "project"}
        document, notes = with_advice(job, document, request.GET.get("advice", ""))
        summary = "The same job, with the same files. Change what you like."
        start = Start(f"Run job {job.pk} again", summary, kind_of(document), document, job.project.slug)
        if job.upload and not job.upload.file:
            expired = "Its uploaded files have expired. Add them again before you submit it."
            return replace(start, summary="The same job, without its files.", notes=[expired, *notes])
        return replace(start, upload=str(job.upload_id or ""), notes=notes)
    if template_id := _number(request, "template", "template"):
        saved = get_template(actor, template_id)
        require(actor, Right.SUBMIT, saved.project)
        summary = f"A template of {saved.owner}'s in {saved.project}, {'shared' if saved.shared else 'private'}."
        upload = str(saved.upload_id or "")
        return Start(saved.name, summary, saved.kind, saved.job, saved.project.slug, upload, template=saved)
    project = request.GET.get("project") or last_project(actor)
    if slug:
        return _from_catalogue(get_scenario(actor, slug), _number(request, "preset", "preset"), project, stock)
    has_gpus = any(not (kind.simulated or kind.mig_profile) for kind in stock)
    document = {"resources": {"gpus": 1}} if has_gpus else {}
    return Start("New job", "Any command, from an empty form.", Kind.BATCH, document, project)


def last_project(actor: Actor) -> str:
    return visible_jobs(actor).filter(owner=require_user(actor)).values_list("project__slug", flat=True).first() or ""


def _from_catalogue(scenario: Scenario, preset_id: int | None, project: str, stock: Sequence[Stock]) -> Start:
    presets = presets_on_offer(scenario, simulated=any(kind.simulated for kind in stock))
    preset = next((it for it in presets if preset_id in (None, it.pk)), None)
    if preset_id and preset is None:
        raise NotFound(f"{scenario} has no preset {preset_id}. An operator may have removed it.")
    document, notes = fitted_to_pool(preset.document()) if preset else ({"scenario": scenario.label}, [])
    start = Start(scenario.title, scenario.summary, Kind(scenario.kind), document, project)
    return replace(start, scenario=scenario, presets=presets, preset=preset, notes=notes)


def _number(request: HttpRequest, name: str, what: str) -> int | None:
    if not (text := request.GET.get(name)):
        return None
    if not re.fullmatch(r"0*[1-9][0-9]{0,17}", text):
        raise NotFound(f"There is no {what} {quoted(text)} that you can see.")
    return int(text)
