from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from portal.api.fields import Seconds
from portal.api.node_views import OthersSerializer
from projects.access import require_operator
from projects.actor import Actor
from projects.queries import storages_named
from scheduler.clusters.joining import kubernetes_command
from scheduler.clusters.queries import Overview, get_cluster, overviews, visible_clusters
from scheduler.clusters.services import delete_cluster, save_cluster
from scheduler.inventory.models import Cluster
from scheduler.inventory.services import create_enrolment_token, join_command


def _percentage(help_text: str) -> serializers.IntegerField:
    return serializers.IntegerField(required=False, allow_null=True, help_text=f"{help_text} Null is off.")


class ClusterSettingsSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    description = serializers.CharField(required=False, allow_blank=True)
    storages = serializers.ListField(
        child=serializers.CharField(),
        required=False,
        max_length=100,
        help_text="That all its nodes reach, beside those that every host does.",
    )
    overflow = serializers.BooleanField(
        required=False, help_text="It takes only jobs that name it, fit nowhere else, or are moved to it."
    )
    takes_moves = serializers.BooleanField(required=False, help_text="Other clusters' thresholds may move jobs to it.")
    move_waiting_at = _percentage("From this load in percent, jobs that wait for it may start in a less loaded one.")
    move_waiting_after_s = Seconds(required=False)
    migrate_at = _percentage("From this load in percent, running jobs that report checkpoints migrate.")
    migrate_to_save = _percentage("Such jobs migrate to where they cost this many percent less.")
    min_run_s = Seconds(required=False, help_text="No job migrates sooner after its start.")
    cool_down_s = Seconds(required=False, help_text="No job migrates sooner after its last move.")


class ClusterProblemSerializer(serializers.Serializer[Any]):
    code = serializers.CharField()
    cause = serializers.CharField()
    fix = serializers.CharField()
    warning = serializers.BooleanField(help_text="Jobs run all the same.")
    node = serializers.CharField(help_text="The only one that it concerns, or nothing.")


class ClusterSerializer(ClusterSettingsSerializer):
    kinds = serializers.ListField(child=serializers.CharField(), help_text="The runtimes of its nodes.")
    nodes = serializers.IntegerField()
    nodes_ready = serializers.IntegerField()
    gpus = serializers.FloatField(help_text="In service, on ready nodes. A MIG slice is a part of one.")
    gpus_free = serializers.FloatField()
    running = serializers.IntegerField(help_text="Tasks.")
    others = OthersSerializer()
    problems = ClusterProblemSerializer(many=True, help_text="Of a Kubernetes agent. Only operators see their causes.")
    load = serializers.FloatField(
        allow_null=True, help_text="From 0 to 1: the largest of the shares of GPUs, CPUs and memory that jobs hold."
    )


class ClusterEnrolmentSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    token = serializers.CharField()
    expires_at = serializers.DateTimeField()
    command = serializers.CharField(help_text="Run this on a new host.")
    kubernetes_command = serializers.CharField(help_text="Or run this where a kubeconfig reaches Kubernetes.")


def _shown(actor: Actor, overview: Overview) -> Any:
    cluster = overview.cluster
    facts = {
        "storages": [storage.name for storage in cluster.storages.all()],
        "kinds": overview.kinds,
        "nodes": overview.nodes,
        "nodes_ready": overview.ready,
        "gpus": overview.cards.total,
        "gpus_free": overview.cards.free,
        "running": overview.running,
        "load": overview.load,
        "others": overview.others,
        "problems": overview.problems(actor),
    }
    return ClusterSerializer(vars(cluster) | facts).data


class _ClusterView(View):
    def show(self, name: str, status: int = 200) -> Response:
        return Response(_shown(self.actor, overviews([get_cluster(self.actor, name)])[0]), status=status)

    def save(self, cluster: Cluster, *, partial: bool, status: int) -> Response:
        given = self.read(ClusterSettingsSerializer, partial=partial)
        if "storages" in given:
            given["storages"] = storages_named(given["storages"])
        return self.show(save_cluster(actor=self.actor, cluster=cluster, **given).name, status)

    def operated(self, name: str) -> Cluster:
        require_operator(self.actor)
        return get_cluster(self.actor, name)


class Clusters(_ClusterView):
    ordering = "name"

    @extend_schema(summary="List the pool's clusters", responses=ClusterSerializer(many=True))
    def get(self, request: Request) -> Response:
        listed = self.paginate_queryset(visible_clusters(self.actor)) or []
        return self.get_paginated_response([_shown(self.actor, overview) for overview in overviews(listed)])

    @extend_schema(summary="Create a cluster", request=ClusterSettingsSerializer, responses={201: ClusterSerializer})
    def post(self, request: Request) -> Response:
        require_operator(self.actor)
        return self.save(Cluster(), partial=False, status=201)


class OneCluster(_ClusterView):
    @extend_schema(summary="Get a cluster", responses=ClusterSerializer)
    def get(self, request: Request, name: str) -> Response:
        return self.show(name)

    @extend_schema(summary="Change a cluster", request=ClusterSettingsSerializer, responses=ClusterSerializer)
    def patch(self, request: Request, name: str) -> Response:
        return self.save(self.operated(name), partial=True, status=200)

    @extend_schema(summary="Delete an empty cluster", responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        delete_cluster(actor=self.actor, cluster=self.operated(name))
        return Response(status=204)


class ClusterEnrolmentTokens(_ClusterView):
    @extend_schema(
        summary="Create a one-time token for a host or a Kubernetes agent to join a cluster",
        request=None,
        responses={201: ClusterEnrolmentSerializer},
    )
    def post(self, request: Request, name: str) -> Response:
        token, value = create_enrolment_token(actor=self.actor, cluster=self.operated(name))
        server = request.build_absolute_uri("/")
        commands = {"command": join_command(server, value), "kubernetes_command": kubernetes_command(server, value)}
        facts = {"cluster": token.cluster.name, "token": value, "expires_at": token.expires_at}
        return Response(ClusterEnrolmentSerializer(facts | commands).data, status=201)
