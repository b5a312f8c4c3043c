"""Teams, projects and roles."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.urls import reverse

from portal.backoffice.base import SettingAdmin
from portal.backoffice.site import site
from projects.actor import Actor
from projects.models import Membership, Project, Team
from projects.services.projects import change_project, create_project
from projects.services.roles import remove_role, set_role
from scheduler.jobs.models import Queue


@admin.register(Team, site=site)
class TeamAdmin(SettingAdmin):
    for_auditors = True
    list_display = search_fields = ("slug", "name")

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        *rest, protected = super().get_deleted_objects(objs, request)
        # A queue that lists nobody is for everyone.
        opened = Queue.objects.filter(teams__in=objs, projects=None).exclude(
            teams__in=Team.objects.exclude(pk__in=[team.pk for team in objs])
        )
        warnings = [f"The queue {queue} would be open to everyone. Change it first." for queue in opened.distinct()]
        return *rest, [*protected, *warnings]


@admin.register(Project, site=site)
class ProjectAdmin(SettingAdmin):
    deletable = False  # The ledger and the audit trail point at it.
    fixed_fields = ("slug",)
    fields = ["slug", "name", "team", "default_image", "mapped_uid", "host_network"]
    list_display = ["slug", "name", "team", "default_image", "uid"]
    list_filter = list_select_related = ("team",)
    search_fields = ["slug", "name"]

    def create(self, actor: Actor, item: Project, changed: list[str]) -> Project:
        project = create_project(
            actor=actor, slug=item.slug, name=item.name, team=item.team, default_image=item.default_image
        )
        grants = {name: value for name in ("mapped_uid", "host_network") if (value := getattr(item, name))}
        return change_project(actor=actor, project=project, **grants) if grants else project

    def change(self, actor: Actor, item: Project, changed: list[str]) -> None:
        change_project(actor=actor, project=item, **{name: getattr(item, name) for name in changed})

    def view_on_site(self, project: Project) -> str:
        return reverse("project", args=[project.slug])

    @admin.display(description="Jobs' user id")
    def uid(self, project: Project) -> int:
        return project.uid


@admin.register(Membership, site=site)
class MembershipAdmin(SettingAdmin):
    for_auditors = True
    fixed_fields = ("user", "project", "team")
    readonly_fields = ("group",)
    fields = list_display = ("user", "project", "team", "role", "group")
    autocomplete_fields = list_select_related = ("user", "project", "team")
    list_filter = ["role", "team", "project"]
    search_fields = ["user__username", "project__slug", "team__slug"]

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return not (obj and obj.group) and super().has_change_permission(request, obj)

    def create(self, actor: Actor, item: Any, changed: list[str]) -> Membership:
        return set_role(actor=actor, user=item.user, scope=item.project or item.team, role=item.role)

    def change(self, actor: Actor, item: Any, changed: list[str]) -> None:
        self.create(actor, item, changed)

    def remove(self, actor: Actor, item: Any) -> None:
        remove_role(actor=actor, user=item.user, scope=item.project or item.team, group=item.group)
