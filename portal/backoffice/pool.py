"""Clusters, agents, nodes and GPUs."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse

from portal.backoffice.base import SettingAdmin, service_action
from portal.backoffice.site import site
from portal.backoffice.upkeep import Deadline
from portal.identity.tokens import session_actor
from portal.web import formats
from projects.actor import Actor
from scheduler.clusters.services import delete_cluster, save_cluster
from scheduler.inventory import upkeep
from scheduler.inventory.models import SOUND, Agent, Cluster, Device, Node
from scheduler.inventory.services import change_node, revoke_agent
from scheduler.inventory.upgrades import versions_in_use

_RUNTIMES = {"process": "Process (not isolated)"}


@admin.register(Cluster, site=site)
class ClusterAdmin(SettingAdmin):
    """Its thresholds are set on its page in the portal, which takes times as people write them."""

    fields = ["name", "description", "overflow", "storages"]
    list_display = ["name", "description", "overflow", "move_waiting_at", "migrate_at", "migrate_to_save"]
    filter_horizontal = ["storages"]

    def change(self, actor: Actor, item: Cluster, changed: list[str]) -> None:
        save_cluster(actor=actor, cluster=item, **{name: getattr(item, name) for name in changed})

    def remove(self, actor: Actor, item: Cluster) -> None:
        delete_cluster(actor=actor, cluster=item)


@admin.register(Agent, site=site)
class AgentAdmin(SettingAdmin):
    deletable = False
    readonly_fields = ["name", "simulated", "enrolled_at", "revoked_at"]
    fields = ["name", "cluster", "storages", "simulated", "enrolled_at", "revoked_at"]
    filter_horizontal = ["storages"]
    list_display = ["name", "cluster", "kind", "enrolled_at", "revoked_at"]
    list_filter = ["cluster", "simulated", ("revoked_at", admin.EmptyFieldListFilter)]
    search_fields = ["name"]
    search_help_text = "By name. To add a host, use the portal's Nodes page."
    actions = [
        service_action(
            "revoke",
            "Revoked",
            lambda actor, agent: revoke_agent(actor=actor, agent=agent),
            warning="Their nodes leave the pool, and their jobs are requeued. A host must enrol again to return.",
        )
    ]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def kind(self, agent: Agent) -> str:
        return "Simulated" if agent.simulated else "Real"


class ReasonForm(forms.Form):
    reason = forms.CharField(max_length=200, required=False, help_text="Every user can read it.")


class DeadlineForm(ReasonForm):
    within_s = Deadline()


class OutOfServiceFilter(admin.SimpleListFilter):
    title, parameter_name = "service", "service"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("in", "In service"), ("out", "Out of service")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Device]) -> QuerySet[Device]:
        wanted = {"in": SOUND, "out": Q(missing=True) | (Q(present=True) & ~SOUND)}
        return queryset.filter(wanted.get(self.value() or "", Q()))


class DeviceInline(admin.TabularInline):
    model = Device
    fields = ["index", "model", "uuid", "memory_mib", "mig_profile", "present", "claimed_milli", "reason"]
    readonly_fields = ["claimed_milli", "reason"]
    show_change_link = True
    can_delete = False

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


@admin.register(Device, site=site)
class DeviceAdmin(SettingAdmin):
    deletable = False
    readonly_fields = ("node", "index", "model", "mig_profile", "uuid", "present", "reason")
    fields = (*readonly_fields, "out_of_service")
    list_display = readonly_fields
    list_display_links = ["uuid"]
    list_filter = [OutOfServiceFilter, "present", "model"]
    search_fields = ["node__name", "uuid"]
    search_help_text = "By node or UUID."
    actions = [
        service_action(
            "cordon",
            "Cordoned",
            lambda actor, device, reason: upkeep.cordon_gpu(actor=actor, device=device, reason=reason),
            warning="They keep their jobs, and take no more until you return them.",
            form=ReasonForm,
        ),
        service_action("return", "Returned", lambda actor, device: upkeep.return_gpu(actor=actor, device=device)),
    ]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def change(self, actor: Actor, item: Device, changed: list[str]) -> None:
        if item.out_of_service:
            upkeep.cordon_gpu(actor=actor, device=item, reason=item.out_of_service)
        else:
            upkeep.return_gpu(actor=actor, device=item)


class NodeForm(forms.ModelForm):
    class Meta:
        help_texts = {"rack": "If the host's agent names a rack or a fabric, its word wins."}


@admin.register(Node, site=site)
class NodeAdmin(SettingAdmin):
    form = NodeForm
    deletable = False
    list_display = (
        "name",
        "condition",
        "reason",
        "runs",
        "gpus",
        "cpus",
        "memory",
        "rack",
        "fabric",
        "agent",
        "last_seen_at",
    )
    list_filter = ["runtime", "cordoned", "draining", "degraded", "lost", "retired"]
    search_fields = ["name", "rack", "fabric"]
    readonly_fields = (
        *("name", "condition", "reason", "drain_by", "runs", "gpus", "cpus", "memory", "agent", "last_seen_at"),
        *("driver_version", "cuda_version", "toolkit_version", "agent_version"),
    )
    fieldsets = [(None, {"fields": ["rack", "fabric", "degraded"]}), ("As reported", {"fields": readonly_fields})]
    inlines = [DeviceInline]
    actions = [
        service_action(
            "cordon",
            "Cordoned",
            lambda actor, node, reason: upkeep.cordon_node(actor=actor, node=node, reason=reason),
            warning="They keep their jobs, and take no more until you return them.",
            form=ReasonForm,
        ),
        service_action("drain", "Drained", lambda actor, node: upkeep.drain_node(actor=actor, node=node)),
        service_action(
            "vacate",
            "Vacating",
            lambda actor, node, **answers: upkeep.drain_node(actor=actor, node=node, **answers),
            warning="This is a drain with a deadline. Their jobs lose the work since their last checkpoints.",
            form=DeadlineForm,
        ),
        service_action("return", "Returned", lambda actor, node: upkeep.return_node(actor=actor, node=node)),
    ]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def change(self, actor: Actor, item: Node, changed: list[str]) -> None:
        change_node(actor=actor, node=item, **{name: getattr(item, name) for name in changed})

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"versions": versions_in_use(session_actor(request))})

    def get_queryset(self, request: HttpRequest) -> QuerySet[Node]:
        present = Count("devices", filter=Q(devices__present=True))
        return super().get_queryset(request).annotate(gpu_count=present).order_by("name")

    @admin.display(description="State")
    def condition(self, node: Node) -> str:
        return "Retired" if node.retired else f"{node.state.label}{', degraded' if node.degraded else ''}"

    @admin.display(description="Runtime", ordering="runtime")
    def runs(self, node: Node) -> str:
        return _RUNTIMES.get(node.runtime, node.runtime.capitalize())

    @admin.display(description="GPUs", ordering="gpu_count")
    def gpus(self, node: Any) -> int:
        return node.gpu_count

    @admin.display(description="CPUs", ordering="cpu_milli")
    def cpus(self, node: Node) -> str:
        return formats.quantity(node.cpu_milli / 1000)

    @admin.display(ordering="memory_mib")
    def memory(self, node: Node) -> str:
        return formats.size(node.memory_mib)
