from typing import Any

import django_filters
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.web.pages import page, paginate
from portal.web.summaries import job_rows
from projects import changes
from projects.access import Right, allowed_projects
from projects.actor import Actor
from scheduler.clusters.queries import cluster_names
from scheduler.jobs.models import Attempt, Job
from scheduler.jobs.queries import listed_jobs, owned_by
from scheduler.jobs.states import ENDED, ON_NODES, UNENDED, State

_STATE_GROUPS = {"active": UNENDED, "on-nodes": ON_NODES, "ended": ENDED}


class JobFilter(django_filters.FilterSet):
    name = django_filters.CharFilter(label="Name", lookup_expr="icontains", max_length=100)
    project = django_filters.ChoiceFilter(label="Project", empty_label="All projects", method="in_project")
    state = django_filters.ChoiceFilter(
        label="State",
        choices=[("active", "Not ended"), ("on-nodes", "On a node"), ("ended", "Ended"), *State.choices],
        empty_label="Any state",
        method="in_state",
    )
    cluster = django_filters.ChoiceFilter(label="Cluster", empty_label="Any cluster", method="ran_in")
    owner = django_filters.CharFilter(label="Owner", method="of_owner")

    def __init__(self, data: Any, actor: Actor) -> None:
        super().__init__(data, listed_jobs(actor))
        self._project_ids = dict(allowed_projects(actor).values_list("slug", "id"))
        self.filters["project"].extra["choices"] = [(slug, slug) for slug in self._project_ids]
        if len(clusters := cluster_names()) > 1:
            self.filters["cluster"].extra["choices"] = [(name, name) for name in clusters]
        else:
            del self.filters["cluster"]

    def ran_in(self, jobs: QuerySet[Job], name: str, cluster: str) -> QuerySet[Job]:
        attempts = Attempt.objects.filter(cluster=cluster)
        if self.form.cleaned_data.get("state") in ("on-nodes", *ON_NODES):
            attempts = attempts.filter(ended_at=None)
        return jobs.filter(pk__in=attempts.values("job"))

    def in_project(self, jobs: QuerySet[Job], name: str, slug: str) -> QuerySet[Job]:
        return jobs.filter(project=self._project_ids[slug])

    def of_owner(self, jobs: QuerySet[Job], name: str, username: str) -> QuerySet[Job]:
        return owned_by(jobs, username__iexact=username)

    def in_state(self, jobs: QuerySet[Job], name: str, state: str) -> QuerySet[Job]:
        return jobs.filter(state__in=_STATE_GROUPS.get(state, (state,)))


@page("GET")
def job_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    filters = JobFilter(request.GET, actor)
    shown = paginate(request, filters.qs if filters.is_valid() else Job.objects.none().order_by("id"))
    context = {
        "live": [changes.MY_PROJECTS],
        "refresh_s": 15,
        "form": filters.form,
        "may_submit": allowed_projects(actor, Right.SUBMIT).exists(),
        "filtered": filters.form.has_changed(),
        "page": shown,
        "rows": job_rows(actor, shown),
    }
    return render(request, "jobs/list.html", context)
