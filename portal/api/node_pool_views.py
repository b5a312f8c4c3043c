from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from portal.api.fields import Money, Seconds
from projects.access import require_operator
from scheduler.scaling import services
from scheduler.scaling.models import MOST_NODES, Decision, Joining, Machine, Mode, NodePool, Stage, Step
from scheduler.scaling.queries import get_node_pool, node_pools, tallies_of
from scheduler.scaling.troubles import troubles_of


def _text(help_text: str) -> serializers.CharField:
    return serializers.CharField(required=False, allow_blank=True, help_text=help_text)


def _names(help_text: str) -> serializers.ListField:
    return serializers.ListField(
        child=serializers.CharField(), required=False, max_length=MOST_NODES, help_text=help_text
    )


def _amount(decimals: int, help_text: str, **options: Any) -> serializers.DecimalField:
    return serializers.DecimalField(max_digits=14, decimal_places=decimals, help_text=help_text, **options)


_OPTIONAL: dict[str, Any] = {"required": False, "allow_null": True}


class NodePoolSettingsSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    cluster = serializers.CharField(required=False)
    mode = serializers.ChoiceField(Mode.choices, required=False, help_text="By default it only recommends.")
    gpus = serializers.IntegerField(required=False, help_text="Of each node, as are the next.")
    gpu_model = _text("As the driver names it, or some of those words.")
    gpu_memory_gib = serializers.IntegerField(**_OPTIONAL)
    cuda_version = _text("The newest that the driver supports.")
    cpus = serializers.IntegerField()
    memory_gib = serializers.IntegerField()
    fabric = _text("The fast network that its nodes share.")
    storages = _names("That its nodes reach, beside their cluster's.")
    simulated = serializers.BooleanField(required=False, help_text="Such a pool can only recommend.")
    hourly_cost = _amount(4, "What the provider charges for one node.")
    min_nodes = serializers.IntegerField(required=False)
    max_nodes = serializers.IntegerField()
    monthly_cap = _amount(2, "On what its nodes cost in a month.", **_OPTIONAL)
    cooldown_s = Seconds(required=False, help_text="Between one change of its size and the next.")
    idle_s = Seconds(required=False, help_text="A node that is idle for this long is released.")
    arrive_within_s = Seconds(required=False, help_text="A node that takes longer is given up.")
    waiting_jobs = serializers.IntegerField(help_text="A threshold: tasks that its nodes could run.", **_OPTIONAL)
    forecast_wait_s = Seconds(help_text="A threshold: the longest forecast wait among them.", **_OPTIONAL)
    utilisation_percent = serializers.IntegerField(help_text="A threshold: of its cluster's GPUs.", **_OPTIONAL)
    waiting_cost = _amount(2, "A threshold: what those tasks would be billed in an hour.", **_OPTIONAL)
    joining = serializers.ChoiceField(Joining.choices, required=False)
    hosts = _names("The known hosts that it powers on and off.")
    program = _text("The provider: a file in the server's GPUYARD_PROVIDER_DIR.")
    url = _text("Or a webhook.")


class ProviderProblemSerializer(serializers.Serializer[Any]):
    cause = serializers.CharField()
    fix = serializers.CharField()


class NodePoolSerializer(NodePoolSettingsSerializer):
    status = serializers.CharField()
    nodes_up = serializers.IntegerField()
    nodes_coming = serializers.IntegerField()
    nodes_draining = serializers.IntegerField()
    nodes_going = serializers.IntegerField()
    spent = Money(help_text="This month.")
    problems = ProviderProblemSerializer(many=True)
    secret = serializers.CharField(required=False, help_text="The webhook's. It is shown only when it is made.")


class PoolNodeSerializer(serializers.Serializer[Machine]):
    id = serializers.IntegerField()
    name = serializers.CharField()
    stage = serializers.ChoiceField(Stage.choices)
    asked_at = serializers.DateTimeField()
    arrived_at = serializers.DateTimeField(allow_null=True)
    idle_since = serializers.DateTimeField(allow_null=True)
    ended_at = serializers.DateTimeField(allow_null=True)
    fault = serializers.CharField(help_text="Why it is not released yet.")


class PoolNodesQuery(serializers.Serializer[Any]):
    released = serializers.BooleanField(default=False, help_text="Those that have gone, instead of the others.")


class ScalingDecisionSerializer(serializers.Serializer[Decision]):
    id = serializers.IntegerField()
    at = serializers.DateTimeField()
    step = serializers.ChoiceField(Step.choices)
    count = serializers.IntegerField()
    nodes = serializers.ListField(child=serializers.CharField(), help_text="The first 20.")
    reason = serializers.CharField()
    recommended = serializers.BooleanField(help_text="Nothing was done.")


def _shown(pools: list[NodePool], secret: str = "") -> list[Any]:
    troubles = troubles_of(pools)

    def facts(pool: NodePool) -> dict[str, Any]:
        return {
            "cluster": pool.cluster.name,
            "storages": [storage.name for storage in pool.storages.all()],
            "hosts": [node.name for node in pool.hosts.all()],
            "problems": [trouble for trouble in troubles if trouble.pool == pool],
            **{f"nodes_{stage}": getattr(tallies[pool], stage) for stage in ("up", "coming", "draining", "going")},
            "spent": tallies[pool].spent,
        } | ({"secret": secret} if secret else {})

    tallies = tallies_of(pools)
    return [NodePoolSerializer(vars(pool) | facts(pool)).data for pool in pools]


class _PoolView(View):
    def show(self, pool: NodePool, secret: str = "", status: int = 200) -> Response:
        return Response(_shown([get_node_pool(self.actor, pool.name)], secret)[0], status=status)


class NodePools(_PoolView):
    ordering = "name"

    @extend_schema(summary="List the node pools", responses=NodePoolSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.get_paginated_response(_shown(list(self.paginate_queryset(node_pools(self.actor)) or [])))

    @extend_schema(
        summary="Create a node pool", request=NodePoolSettingsSerializer, responses={201: NodePoolSerializer}
    )
    def post(self, request: Request) -> Response:
        require_operator(self.actor)
        return self.show(*services.create_pool(actor=self.actor, **self.read(NodePoolSettingsSerializer)), status=201)


class OneNodePool(_PoolView):
    @extend_schema(summary="Get a node pool", responses=NodePoolSerializer)
    def get(self, request: Request, name: str) -> Response:
        return Response(_shown([get_node_pool(self.actor, name)])[0])

    @extend_schema(summary="Change a node pool", request=NodePoolSettingsSerializer, responses=NodePoolSerializer)
    def patch(self, request: Request, name: str) -> Response:
        pool, given = get_node_pool(self.actor, name), self.read(NodePoolSettingsSerializer, partial=True)
        return self.show(*services.change_pool(actor=self.actor, pool=pool, **given))

    @extend_schema(summary="Delete a node pool", responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        services.delete_pool(actor=self.actor, pool=get_node_pool(self.actor, name))
        return Response(status=204)


class NodePoolSecret(_PoolView):
    @extend_schema(summary="Replace the secret of a node pool's webhook", request=None, responses=NodePoolSerializer)
    def post(self, request: Request, name: str) -> Response:
        pool = get_node_pool(self.actor, name)
        return self.show(pool, services.replace_secret(actor=self.actor, pool=pool))


class NodePoolRetry(_PoolView):
    @extend_schema(summary="Try a failing provider again at once", request=None, responses=NodePoolSerializer)
    def post(self, request: Request, name: str) -> Response:
        pool = get_node_pool(self.actor, name)
        services.retry_provider(actor=self.actor, pool=pool)
        return self.show(pool)


class NodePoolNodes(View):
    @extend_schema(summary="List a pool's nodes", parameters=[PoolNodesQuery], responses=PoolNodeSerializer(many=True))
    def get(self, request: Request, name: str) -> Response:
        machines = get_node_pool(self.actor, name).machines
        released = self.read_query(PoolNodesQuery)["released"]
        return self.page(machines.filter(ended_at__isnull=not released), PoolNodeSerializer)


class NodePoolNodeGone(View):
    @extend_schema(
        summary="Mark as gone a node that the provider fails to release", request=None, responses={204: None}
    )
    def post(self, request: Request, name: str, id: int) -> Response:
        services.forget_machine(actor=self.actor, pool=get_node_pool(self.actor, name), machine_id=id)
        return Response(status=204)


class NodePoolDecisions(View):
    @extend_schema(summary="List a node pool's decisions", responses=ScalingDecisionSerializer(many=True))
    def get(self, request: Request, name: str) -> Response:
        return self.page(get_node_pool(self.actor, name).decisions.all(), ScalingDecisionSerializer)
