"""A project's members and secrets."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.debug import sensitive_post_parameters

from portal.web.forms.projects import MemberForm, SecretForm
from portal.web.pages import page, paginate, posted, refusals_on, render_form
from portal.web.views.projects import open_project
from projects.access import allowed_projects, get_managed_project, get_project
from projects.actor import Actor
from projects.queries import memberships_of
from projects.services.members import add_member
from projects.services.roles import remove_role
from projects.services.secrets import delete_secret, set_secret


@page("GET", "POST")
def members(request: HttpRequest, actor: Actor, slug: str) -> HttpResponse:
    context = open_project(request, actor, slug)
    project, form = context["project"], MemberForm(posted(request))
    if form.is_valid():
        with refusals_on(form):
            membership = add_member(actor=actor, scope=project, **form.cleaned_data)
            messages.success(request, f"{membership.user} is a {membership.role} of {project}.")
            return redirect("members", project.slug)
    return render_form(
        request, "projects/members.html", form, page=paginate(request, memberships_of(project)), **context
    )


@page("POST")
def remove_member(request: HttpRequest, actor: Actor, slug: str, user_id: int) -> HttpResponse:
    project = get_managed_project(actor, slug)
    user = get_object_or_404(project.memberships.filter(user=user_id)[:1]).user
    remove_role(actor=actor, user=user, scope=project)
    messages.success(request, f"{user} no longer has a role of their own in {project}.")
    still_visible = allowed_projects(actor).filter(pk=project.pk).exists()
    return redirect("members", project.slug) if still_visible else redirect("projects")


@sensitive_post_parameters("value")
@page("GET", "POST")
def secrets(request: HttpRequest, actor: Actor, slug: str) -> HttpResponse:
    context = open_project(request, actor, slug)
    project, form = context["project"], SecretForm(posted(request))
    if form.is_valid():
        with refusals_on(form):
            secret = set_secret(actor=actor, project=project, **form.cleaned_data)
            messages.success(request, f"The secret {secret} is saved.")
            return redirect("secrets", project.slug)
    shown = paginate(request, project.secrets.defer("ciphertext").order_by("name"))
    return render_form(request, "projects/secrets.html", form, page=shown, **context)


@page("POST")
def remove_secret(request: HttpRequest, actor: Actor, slug: str, name: str) -> HttpResponse:
    delete_secret(actor=actor, project=get_project(actor, slug), name=name)
    messages.success(request, f"The secret {name} is deleted.")
    return redirect("secrets", slug)
