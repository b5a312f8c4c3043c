from datetime import timedelta
from functools import cached_property
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from portal.api.fields import Moment, Seconds
from portal.api.job_serializers import AskedResourcesSerializer
from projects.access import get_project, require_operator
from projects.queries import only_project
from scheduler.control.reservations import cancel_window, create_maintenance, create_reservation, jobs_in_the_way_of
from scheduler.inventory.queries import nodes_named
from scheduler.jobs.queries import asked_resources
from scheduler.sharing.models import Maintenance, Reservation, not_over
from scheduler.sharing.queries import visible_maintenance, visible_reservations

WINDOW_STATES = ["upcoming", "active", "ended", "cancelled"]
_WINDOW_FIELDS = ["id", "state", "starts_at", "ends_at", "note", "created_by"]


class NewWindowSerializer(serializers.Serializer[Any]):
    starts_at = Moment(default=None, allow_null=True, help_text="Now by default.")
    ends_at = Moment(required=False)
    duration = Seconds(required=False, help_text="Instead of `ends_at`.")
    note = serializers.CharField(default="", allow_blank=True)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if ("ends_at" in attrs) == ("duration" in attrs):
            raise serializers.ValidationError({"ends_at": "Give either this or a duration."})
        if "duration" in attrs:
            attrs["starts_at"] = attrs["starts_at"] or timezone.now()
            attrs["ends_at"] = attrs["starts_at"] + timedelta(seconds=attrs.pop("duration"))
        return attrs


class NewReservationSerializer(NewWindowSerializer):
    project = serializers.CharField(default="", help_text="Not needed where the caller has one project.")
    resources = serializers.DictField(help_text="As in a job file, such as {nodes: 2, gpus: 8, gpu_models: [H100]}.")
    simulated = serializers.BooleanField(
        default=None, allow_null=True, help_text="By default, true only if all the pool's GPUs are simulated."
    )


class NewMaintenanceSerializer(NewWindowSerializer):
    nodes = serializers.ListField(child=serializers.CharField(), max_length=20_000)


class ReservationSerializer(serializers.ModelSerializer[Reservation]):
    state = serializers.ChoiceField(WINDOW_STATES)
    project = serializers.CharField(source="project.slug")
    resources = serializers.SerializerMethodField()
    nodes = serializers.SerializerMethodField()

    class Meta:
        model = Reservation
        fields = read_only_fields = [*_WINDOW_FIELDS, "project", "resources", "nodes", "simulated", "trouble"]

    @extend_schema_field(AskedResourcesSerializer)
    def get_resources(self, reservation: Reservation) -> dict[str, Any]:
        return asked_resources(reservation.resources)

    def get_nodes(self, reservation: Reservation) -> list[str]:
        return [placement["node"] for placement in reservation.placements]


class MaintenanceSerializer(serializers.ModelSerializer[Maintenance]):
    state = serializers.ChoiceField(WINDOW_STATES)
    nodes = serializers.SerializerMethodField()
    jobs_in_the_way = serializers.SerializerMethodField(
        help_text="Running jobs whose time limits reach into it. Null, except for operators."
    )

    class Meta:
        model = Maintenance
        fields = read_only_fields = [*_WINDOW_FIELDS, "nodes", "jobs_in_the_way"]

    @cached_property
    def _in_the_way(self) -> dict[int, list[int]]:
        shown: Any = self.root.instance
        return jobs_in_the_way_of(shown if isinstance(shown, list) else [shown])

    def get_nodes(self, window: Maintenance) -> list[str]:
        return [node.name for node in window.nodes.all()]

    def get_jobs_in_the_way(self, window: Maintenance) -> list[int] | None:
        return self._in_the_way[window.pk] if self.context["actor"].is_operator else None


class WindowQuery(serializers.Serializer[Any]):
    all = serializers.BooleanField(default=False, help_text="Also those that have ended or were cancelled.")


class ReservationQuery(WindowQuery):
    project = serializers.CharField(required=False)


def _listed(windows: QuerySet[Any], query: dict[str, Any]) -> QuerySet[Any]:
    return windows if query["all"] else windows.filter(not_over(timezone.now()))


class Reservations(View):
    @extend_schema(
        summary="List reservations", parameters=[ReservationQuery], responses=ReservationSerializer(many=True)
    )
    def get(self, request: Request) -> Response:
        query = self.read_query(ReservationQuery)
        reservations = visible_reservations(self.actor)
        if "project" in query:
            reservations = reservations.filter(project=get_project(self.actor, query["project"]))
        return self.page(_listed(reservations, query), ReservationSerializer)

    @extend_schema(summary="Book GPUs", request=NewReservationSerializer, responses={201: ReservationSerializer})
    def post(self, request: Request) -> Response:
        given = self.read(NewReservationSerializer)
        project = get_project(self.actor, slug) if (slug := given.pop("project")) else only_project(self.actor)
        reservation = create_reservation(actor=self.actor, project=project, **given)
        return Response(ReservationSerializer(reservation).data, status=201)


class OneReservation(View):
    @extend_schema(summary="Show a reservation", responses=ReservationSerializer)
    def get(self, request: Request, id: int) -> Response:
        return Response(ReservationSerializer(self.one(visible_reservations(self.actor), id)).data)

    @extend_schema(summary="Cancel a reservation", responses={204: None})
    def delete(self, request: Request, id: int) -> Response:
        cancel_window(actor=self.actor, window=self.one(visible_reservations(self.actor), id))
        return Response(status=204)


class MaintenanceWindows(View):
    @extend_schema(summary="List maintenance", parameters=[WindowQuery], responses=MaintenanceSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(_listed(visible_maintenance(self.actor), self.read_query(WindowQuery)), MaintenanceSerializer)

    @extend_schema(summary="Book maintenance", request=NewMaintenanceSerializer, responses={201: MaintenanceSerializer})
    def post(self, request: Request) -> Response:
        require_operator(self.actor)
        given = self.read(NewMaintenanceSerializer)
        window = create_maintenance(actor=self.actor, nodes=nodes_named(given.pop("nodes")), **given)
        return Response(MaintenanceSerializer(window, context={"actor": self.actor}).data, status=201)


class OneMaintenanceWindow(View):
    @extend_schema(summary="Cancel maintenance", responses={204: None})
    def delete(self, request: Request, id: int) -> Response:
        cancel_window(actor=self.actor, window=self.one(visible_maintenance(self.actor), id))
        return Response(status=204)
