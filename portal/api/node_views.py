from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from portal.api.fields import Seconds
from portal.api.telemetry_views import GpuTelemetrySerializer, NodeTelemetrySerializer
from projects.access import require_operator, require_user
from scheduler.core.types import WHOLE
from scheduler.inventory import upkeep
from scheduler.inventory.kubernetes import amounts_of
from scheduler.inventory.models import Device, Node, NodeState
from scheduler.inventory.queries import gpu_of, nodes_named, visible_nodes
from scheduler.inventory.services import change_node, create_enrolment_token, join_command
from scheduler.inventory.telemetry import gpu_reading, node_reading

_GPU_TELEMETRY = GpuTelemetrySerializer()  # Making one for each GPU would take most of a list's time.


class GpuSerializer(serializers.ModelSerializer[Device]):
    claimed = serializers.SerializerMethodField(help_text="From 0 to 1.")
    out_of_service = serializers.CharField(source="reason", help_text="Why it gets no job, or nothing.")
    taken = serializers.BooleanField(help_text="A Kubernetes pod that is not the pool's holds it.")
    telemetry = serializers.SerializerMethodField()

    class Meta:
        model = Device
        fields = read_only_fields = [
            *("uuid", "index", "model", "memory_mib", "mig_profile", "card", "numa", "claimed", "out_of_service"),
            *("telemetry", "taken"),
        ]

    def get_claimed(self, device: Device) -> float:
        return device.claimed_milli / WHOLE

    @extend_schema_field(GpuTelemetrySerializer)
    def get_telemetry(self, device: Device) -> Any:
        return _GPU_TELEMETRY.to_representation(gpu_reading(device.node, device.uuid))


class RdmaPortSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    link_layer = serializers.CharField()
    rate_gbps = serializers.FloatField(allow_null=True)
    active = serializers.BooleanField()


class MigCardSerializer(serializers.Serializer[Any]):
    uuid = serializers.CharField()
    index = serializers.IntegerField()
    model = serializers.CharField()
    enabled = serializers.BooleanField()
    profiles = serializers.DictField(child=serializers.IntegerField(), help_text="How many it holds of each.")


class OthersSerializer(serializers.Serializer[Any]):
    """What Kubernetes pods that are not the pool's have asked for."""

    pods = serializers.IntegerField()
    gpus = serializers.FloatField(help_text="A MIG slice is a part of one.")
    cpus = serializers.FloatField()
    memory_mib = serializers.IntegerField()


class NodeSerializer(serializers.ModelSerializer[Node]):
    state = serializers.ChoiceField(NodeState.choices)
    cpus = serializers.SerializerMethodField()
    cpus_free = serializers.SerializerMethodField()
    memory_mib_free = serializers.SerializerMethodField()
    gpus = GpuSerializer(many=True)
    missing_gpus = GpuSerializer(many=True)
    mig_cards = MigCardSerializer(many=True)
    rdma = RdmaPortSerializer(many=True)
    reason = serializers.CharField()
    cluster = serializers.CharField()
    idle = serializers.SerializerMethodField(help_text="No job holds any of it.")
    others = serializers.SerializerMethodField()
    telemetry = serializers.SerializerMethodField()

    class Meta:
        model = Node
        fields = read_only_fields = [
            *("name", "state", "simulated", "runtime", "cpus", "cpus_free", "memory_mib", "memory_mib_free"),
            *("gpus", "driver_version", "cuda_version", "rack", "fabric", "degraded", "last_seen_at"),
            *("reason", "cordoned", "draining", "drain_by", "idle", "missing_gpus", "telemetry"),
            *("toolkit_version", "agent_version", "links", "rdma", "mig_cards", "others", "cluster"),
        ]

    @extend_schema_field(OthersSerializer)
    def get_others(self, node: Node) -> dict[str, float]:
        return amounts_of([node.others])

    def get_idle(self, node: Any) -> bool:
        return not node.member_count

    @extend_schema_field(NodeTelemetrySerializer)
    def get_telemetry(self, node: Node) -> Any:
        return NodeTelemetrySerializer(node_reading(node)).data

    def get_cpus(self, node: Node) -> float:
        return node.cpu_milli / WHOLE

    def get_cpus_free(self, node: Any) -> float:
        return max(0, node.cpu_milli_left - node.cpu_milli_used) / WHOLE

    def get_memory_mib_free(self, node: Any) -> int:
        return max(0, node.memory_mib_left - node.memory_mib_used)


class NodeChangeSerializer(serializers.ModelSerializer[Node]):
    class Meta:
        model = Node
        fields = ["rack", "fabric", "degraded", "draining"]


class CordonSerializer(serializers.Serializer[Any]):
    reason = serializers.CharField(max_length=200, allow_blank=True, default="", help_text="Every user can read it.")


class DrainSerializer(CordonSerializer):
    within_s = Seconds(allow_null=True, default=None, help_text="Jobs that run longer are stopped and queued again.")


class EnrolmentSerializer(serializers.Serializer[Any]):
    token = serializers.CharField()
    expires_at = serializers.DateTimeField()
    command = serializers.CharField(help_text="Run this on the new host.")


class NodeQuery(serializers.Serializer[Any]):
    cluster = serializers.CharField(required=False)


class Nodes(View):
    ordering = "name"

    @extend_schema(summary="List the pool's nodes", parameters=[NodeQuery], responses=NodeSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(visible_nodes(self.actor).filter(**self.read_query(NodeQuery)), NodeSerializer)


class NodeView(View):
    def operated(self, name: str) -> Node:
        require_operator(self.actor)
        return nodes_named([name])[0]

    def show(self, node: Node) -> Response:
        return Response(NodeSerializer(self.one(visible_nodes(self.actor), node.pk)).data)


class OneNode(NodeView):
    @extend_schema(summary="Get a node", responses=NodeSerializer)
    def get(self, request: Request, name: str) -> Response:
        require_user(self.actor)
        return self.show(nodes_named([name])[0])

    @extend_schema(summary="Change a node", request=NodeChangeSerializer, responses=NodeSerializer)
    def patch(self, request: Request, name: str) -> Response:
        node = self.operated(name)
        change_node(actor=self.actor, node=node, **self.read(NodeChangeSerializer, partial=True))
        return self.show(node)


class NodeCordon(NodeView):
    @extend_schema(summary="Give a node no new jobs", request=CordonSerializer, responses=NodeSerializer)
    def post(self, request: Request, name: str) -> Response:
        node = self.operated(name)
        upkeep.cordon_node(actor=self.actor, node=node, **self.read(CordonSerializer))
        return self.show(node)


class NodeDrain(NodeView):
    @extend_schema(summary="Empty a node", request=DrainSerializer, responses=NodeSerializer)
    def post(self, request: Request, name: str) -> Response:
        node = self.operated(name)
        upkeep.drain_node(actor=self.actor, node=node, **self.read(DrainSerializer))
        return self.show(node)


class NodeReturn(NodeView):
    @extend_schema(summary="Return a node to service", request=None, responses=NodeSerializer)
    def post(self, request: Request, name: str) -> Response:
        node = self.operated(name)
        upkeep.return_node(actor=self.actor, node=node)
        return self.show(node)


class GpuCordon(NodeView):
    @extend_schema(summary="Give a GPU no new jobs", request=CordonSerializer, responses=NodeSerializer)
    def post(self, request: Request, name: str, uuid: str) -> Response:
        node = self.operated(name)
        upkeep.cordon_gpu(actor=self.actor, device=gpu_of(node, uuid), **self.read(CordonSerializer))
        return self.show(node)


class GpuReturn(NodeView):
    @extend_schema(summary="Return a GPU to service", request=None, responses=NodeSerializer)
    def post(self, request: Request, name: str, uuid: str) -> Response:
        node = self.operated(name)
        upkeep.return_gpu(actor=self.actor, device=gpu_of(node, uuid))
        return self.show(node)


class EnrolmentTokens(View):
    @extend_schema(summary="Create a one-time token for a new host", request=None, responses={201: EnrolmentSerializer})
    def post(self, request: Request) -> Response:
        token, value = create_enrolment_token(actor=self.actor)
        command = join_command(request.build_absolute_uri("/"), value)
        shown = EnrolmentSerializer({"token": value, "expires_at": token.expires_at, "command": command})
        return Response(shown.data, status=201)
