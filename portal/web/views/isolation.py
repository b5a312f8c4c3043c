"""A project's egress policy, and the operator's rules for all projects."""

from django.conf import settings
from django.contrib import messages
from django.forms import model_to_dict
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from portal.web.forms.isolation import EgressForm, IsolationForm
from portal.web.pages import page, paginate, posted, refusals_on, render_form
from portal.web.views.projects import open_project
from projects.access import require_auditor, require_operator
from projects.actor import Actor
from projects.models import Project
from scheduler.isolation.models import Egress, EgressPolicy
from scheduler.isolation.queries import egress_policy, isolation, nodes_without_firewall, registry_fault
from scheduler.isolation.services import change_isolation, set_egress_policy

_NAMED = 10


@page("GET", "POST")
def project_network(request: HttpRequest, actor: Actor, slug: str) -> HttpResponse:
    context = open_project(request, actor, slug)
    project = context["project"]
    policy = egress_policy(project)
    form = EgressForm(posted(request), initial=model_to_dict(policy))
    if form.is_valid():
        with refusals_on(form):
            set_egress_policy(actor=actor, project=project, **form.cleaned_data)
            messages.success(request, "The egress policy is saved.")
            return redirect("project-network", project.slug)
    context |= {"policy": policy, "pool": isolation(), "unguarded": nodes_without_firewall().count()}
    return render_form(request, "isolation/project.html", form, **context)


@page("GET", "POST")
def pool_isolation(request: HttpRequest, actor: Actor) -> HttpResponse:
    (require_operator if request.method == "POST" else require_auditor)(actor)
    pool = isolation()
    form = IsolationForm(posted(request), initial=model_to_dict(pool))
    if form.is_valid():
        with refusals_on(form):
            change_isolation(actor=actor, **form.cleaned_data)
            messages.success(request, "The rules are saved.")
            return redirect("isolation")
    for field in form.fields.values():
        field.disabled = not actor.is_operator
    unguarded = nodes_without_firewall()
    policies = EgressPolicy.objects.exclude(mode=Egress.OPEN).select_related("project").order_by("project__slug")
    return render_form(
        request,
        "isolation/pool.html",
        form,
        may_change=actor.is_operator,
        page=paginate(request, policies),
        unguarded=unguarded.count(),
        unguarded_names=unguarded.values_list("name", flat=True)[:_NAMED],
        on_host_network=Project.objects.filter(host_network=True).values_list("slug", flat=True),
        default_refused=registry_fault(settings.GPUYARD_DEFAULT_IMAGE, pool.registries),
    )
