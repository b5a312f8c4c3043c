from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agents.protocol import RELEASE
from portal.api.base import View
from portal.api.node_views import DrainSerializer
from projects.access import require_operator
from scheduler.inventory import mig, upgrades
from scheduler.inventory.models import Recut, RollingDrain
from scheduler.inventory.queries import nodes_named


class RecutSerializer(serializers.ModelSerializer[Recut]):
    node = serializers.CharField(source="node.name")
    layout = serializers.ListField(child=serializers.CharField(), help_text="Empty for the whole GPU.")

    class Meta:
        model = Recut
        fields = read_only_fields = [
            "id",
            "node",
            "card",
            "index",
            "layout",
            "state",
            "error",
            "created_at",
            "ended_at",
        ]


class NewRecutSerializer(serializers.Serializer[Any]):
    node = serializers.CharField()
    card = serializers.CharField(help_text="A UUID from the node's `mig_cards`.")
    layout = serializers.CharField(max_length=400, help_text="`whole`, or like `3g.40gb, 2 x 1g.10gb`.")


class RollingDrainSerializer(serializers.ModelSerializer[RollingDrain]):
    waiting = serializers.ListField(child=serializers.CharField())
    out = serializers.ListField(child=serializers.CharField(), help_text="Draining, or drained and not yet back.")
    done = serializers.ListField(child=serializers.CharField())

    class Meta:
        model = RollingDrain
        fields = read_only_fields = [
            *("id", "reason", "at_once", "within_s", "waiting", "out", "done", "created_at", "ended_at")
        ]


class NewRollingDrainSerializer(DrainSerializer):
    nodes = serializers.ListField(child=serializers.CharField(), min_length=1, max_length=10_000)
    at_once = serializers.IntegerField(min_value=1, max_value=1_000, default=1)


class VersionSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    component = serializers.ChoiceField(upgrades.COMPONENTS)
    version = serializers.CharField()
    nodes = serializers.ListField(child=serializers.CharField())
    skewed = serializers.BooleanField(help_text="Another version is more common in the cluster.")
    behind = serializers.BooleanField(help_text="These agents are of an earlier release than the server.")


class VersionsSerializer(serializers.Serializer[Any]):
    results = VersionSerializer(many=True)
    server = serializers.CharField(help_text="The server's release.")


class OperatorView(View):
    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        require_operator(self.actor)


class Versions(OperatorView):
    @extend_schema(summary="List the driver, CUDA, toolkit and agent versions in use", responses=VersionsSerializer)
    def get(self, request: Request) -> Response:
        return Response(VersionsSerializer({"results": upgrades.versions_in_use(self.actor), "server": RELEASE}).data)


class Recuts(OperatorView):
    @extend_schema(summary="List MIG re-cuts", responses=RecutSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(Recut.objects.select_related("node"), RecutSerializer)

    @extend_schema(summary="Give a GPU a MIG layout", request=NewRecutSerializer, responses={201: RecutSerializer})
    def post(self, request: Request) -> Response:
        asked = self.read(NewRecutSerializer)
        [node], layout = nodes_named([asked["node"]]), mig.parse_layout(asked["layout"])
        recut = mig.ask_for_recut(actor=self.actor, node=node, card=asked["card"], layout=layout)
        return Response(RecutSerializer(recut).data, status=201)


class OneRecut(OperatorView):
    @extend_schema(summary="Get a MIG re-cut", responses=RecutSerializer)
    def get(self, request: Request, id: int) -> Response:
        return Response(RecutSerializer(self.one(Recut.objects.all(), id)).data)

    @extend_schema(summary="Cancel a MIG re-cut", responses={204: None})
    def delete(self, request: Request, id: int) -> Response:
        mig.cancel_recut(actor=self.actor, recut=self.one(Recut.objects.all(), id))
        return Response(status=204)


class RollingDrains(OperatorView):
    @extend_schema(summary="List rolling drains", responses=RollingDrainSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(RollingDrain.objects.all(), RollingDrainSerializer)

    @extend_schema(
        summary="Drain nodes a few at a time",
        request=NewRollingDrainSerializer,
        responses={201: RollingDrainSerializer},
    )
    def post(self, request: Request) -> Response:
        asked = self.read(NewRollingDrainSerializer)
        roll = upgrades.start_rolling_drain(actor=self.actor, nodes=nodes_named(asked.pop("nodes")), **asked)
        return Response(RollingDrainSerializer(roll).data, status=201)


class OneRollingDrain(OperatorView):
    @extend_schema(summary="Get a rolling drain", responses=RollingDrainSerializer)
    def get(self, request: Request, id: int) -> Response:
        return Response(RollingDrainSerializer(self.one(RollingDrain.objects.all(), id)).data)

    @extend_schema(summary="Cancel a rolling drain", responses={204: None})
    def delete(self, request: Request, id: int) -> Response:
        upgrades.cancel_rolling_drain(actor=self.actor, roll=self.one(RollingDrain.objects.all(), id))
        return Response(status=204)
