import logging
import uuid

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from marketplace.catalogue.models import Preset, kind_of
from marketplace.catalogue.presets import fitted_to_pool, presets_on_offer
from marketplace.catalogue.queries import get_template, offered_scenarios, visible_templates
from marketplace.catalogue.services import change_template, delete_template
from marketplace.quotes import quote
from marketplace.quoting.results import Quote
from portal.web.order_start import last_project
from portal.web.pages import page, paginate
from portal.web.summaries import gpu_stock, unisolated_nodes
from projects.access import Right, allowed_projects, require_user
from projects.actor import Actor
from projects.errors import Refusal
from scheduler.jobs.queries import listed_jobs

log = logging.getLogger(__name__)

_RECENT = 5


@page("GET")
def catalogue(request: HttpRequest, actor: Actor) -> HttpResponse:
    user, stock = require_user(actor), gpu_stock(actor)
    projects = dict(allowed_projects(actor, Right.SUBMIT).values_list("id", "slug"))
    slugs = list(projects.values())
    managed = set(allowed_projects(actor, Right.MANAGE).values_list("slug", flat=True))
    project = next((slug for slug in (request.GET.get("project"), last_project(actor), *slugs) if slug in slugs), "")
    cards = []
    for scenario in offered_scenarios(actor):
        presets = presets_on_offer(scenario, simulated=any(kind.simulated for kind in stock))
        instant = _quote_of(actor, presets[0], project) if scenario.one_click and presets and project else None
        cards.append({"scenario": scenario, "presets": presets, "instant": instant})
    templates = paginate(request, visible_templates(actor))
    rows = [
        {
            "template": it,
            "may_run": it.project.slug in slugs,
            "may_change": it.project.slug in (slugs if it.owner_id == user.pk else managed),
        }
        for it in templates
    ]
    recent = listed_jobs(actor).filter(owner=user, project__in=list(projects))[:_RECENT]
    context = {
        "cards": cards,
        "project": project,
        "nonce": uuid.uuid4(),
        "page": templates,
        "rows": rows,
        "recent": [(job, kind_of(job.spec)) for job in recent],
        "stock": stock,
        "unisolated": unisolated_nodes(actor),
    }
    return render(request, "catalogue/catalogue.html", context)


@page("POST")
def share(request: HttpRequest, actor: Actor, template_id: int) -> HttpResponse:
    template = change_template(actor=actor, template=get_template(actor, template_id), shared="shared" in request.POST)
    standing = f"shared with {template.project}" if template.shared else "private"
    messages.success(request, f"{template} is now {standing}.")
    return redirect("catalogue")


@page("POST")
def delete(request: HttpRequest, actor: Actor, template_id: int) -> HttpResponse:
    template = get_template(actor, template_id)
    delete_template(actor=actor, template=template)
    messages.success(request, f"{template} is deleted.")
    return redirect("catalogue")


def _quote_of(actor: Actor, preset: Preset, project: str) -> Quote | None:
    """None if an order would be refused. The scenario's form then says why."""
    try:
        made = quote(actor=actor, document=fitted_to_pool(preset.document())[0], project=project)
    except Refusal:
        return None
    except Exception:  # The rest of the catalogue needs no forecast.
        log.exception("The preset %s could not be quoted", preset)
        return None
    return made if made.as_written.orderable else None
