"""Node pools to look at. They are changed on their own pages, where a webhook's secret can be shown."""

from django.contrib import admin
from django.urls import reverse

from portal.backoffice.base import ReadOnlyAdmin, service_action
from portal.backoffice.site import site
from scheduler.scaling.models import Decision, NodePool
from scheduler.scaling.services import change_pool, retry_provider


@admin.register(NodePool, site=site)
class NodePoolAdmin(ReadOnlyAdmin):
    list_display = ["name", "cluster", "mode", "min_nodes", "max_nodes", "hourly_cost", "status"]
    list_filter = ["mode"]
    list_select_related = ["cluster"]
    search_fields = ["name"]
    actions = [
        service_action("turn off", "Turned off", lambda actor, pool: change_pool(actor=actor, pool=pool, mode="off")),
        service_action("retry", "Retried", lambda actor, pool: retry_provider(actor=actor, pool=pool)),
    ]

    def view_on_site(self, pool: NodePool) -> str:
        return reverse("node-pool", args=[pool.name])


@admin.register(Decision, site=site)
class DecisionAdmin(ReadOnlyAdmin):
    list_display = ["at", "pool", "step", "count", "recommended", "reason"]
    list_filter = ["step", "recommended", "pool"]
    list_select_related = ["pool"]
