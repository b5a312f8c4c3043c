from typing import Any

from django.conf import settings
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from marketplace.updates import check_update, order_update
from portal.api.base import View
from portal.api.job_serializers import CheckedJobSerializer
from portal.api.parsers import JobFileParser, JsonParser
from scheduler.jobs.queries import get_job
from scheduler.jobs.spec import JobSpec
from scheduler.serving.queries import show_service
from scheduler.serving.services import roll_back_service, scale_service


class ReplicaSerializer(serializers.Serializer[Any]):
    number = serializers.IntegerField()
    revision = serializers.IntegerField()
    state = serializers.CharField(help_text="waiting, starting, ready, unhealthy, draining or stopping.")
    detail = serializers.CharField()
    nodes = serializers.ListField(child=serializers.CharField())
    load = serializers.FloatField(allow_null=True)
    started_at = serializers.DateTimeField(allow_null=True)


class RevisionSerializer(serializers.Serializer[Any]):
    number = serializers.IntegerField()
    state = serializers.CharField(help_text="current, updating, halted or past.")
    image = serializers.CharField()
    author = serializers.CharField()
    created_at = serializers.DateTimeField()
    failure = serializers.CharField(help_text="Why one of its replicas last failed.")


class ServiceSerializer(serializers.Serializer[Any]):
    id = serializers.IntegerField(help_text="Its job's.")
    state = serializers.CharField()
    message = serializers.CharField()
    url = serializers.URLField(allow_null=True, help_text="Where it takes requests, with a token.")
    revision = serializers.IntegerField(help_text="The one last asked for.")
    rollout = serializers.CharField(allow_null=True, help_text="rolling, halted, or null when no update is open.")
    previous_revision = serializers.IntegerField(allow_null=True, help_text="Where a rollback would go.")
    min_replicas = serializers.IntegerField()
    max_replicas = serializers.IntegerField()
    wanted = serializers.IntegerField()
    ready = serializers.IntegerField()
    load = serializers.FloatField(allow_null=True, help_text="The mean number of requests in flight.")
    target_load = serializers.FloatField()
    replicas = ReplicaSerializer(many=True)
    revisions = RevisionSerializer(many=True)


class ScalingSerializer(serializers.Serializer[Any]):
    """Keys of the job file's `service` section, which is also what checks them."""

    replicas = serializers.CharField(required=False, help_text="Such as 2, or 1-4.")
    target_load = serializers.FloatField(required=False)
    scale_up_after = serializers.CharField(required=False)
    scale_down_after = serializers.CharField(required=False)
    drain = serializers.CharField(required=False)
    max_unavailable = serializers.IntegerField(required=False)


class UpdateQuery(serializers.Serializer[Any]):
    upload = serializers.CharField(default="", help_text="The id of an uploaded folder. Without, it keeps its own.")


class RollbackSerializer(serializers.Serializer[Any]):
    revision = serializers.IntegerField(default=None, allow_null=True, min_value=1, max_value=2**31 - 1)


class _ServiceView(View):
    def show(self, job_id: int) -> Response:
        return Response(ServiceSerializer(show_service(get_job(self.actor, job_id))).data)


class OneService(_ServiceView):
    @extend_schema(summary="Show a service", responses=ServiceSerializer)
    def get(self, request: Request, id: int) -> Response:
        return self.show(id)

    @extend_schema(summary="Scale a service", request=ScalingSerializer, responses=ServiceSerializer)
    def patch(self, request: Request, id: int) -> Response:
        scale_service(actor=self.actor, job=get_job(self.actor, id), changes=request.data)
        return self.show(id)


class ServiceUpdate(_ServiceView):
    parser_classes = [JsonParser, JobFileParser]

    @extend_schema(
        summary="Update a service to a new job file",
        parameters=[UpdateQuery],
        request=JobSpec,
        responses=ServiceSerializer,
    )
    def post(self, request: Request, id: int) -> Response:
        job = get_job(self.actor, id)
        order_update(actor=self.actor, job=job, document=request.data, **self.read_query(UpdateQuery))
        return self.show(id)


class ServiceUpdateCheck(View):
    parser_classes = [JsonParser, JobFileParser]

    @extend_schema(summary="Check an update without making it", request=JobSpec, responses=CheckedJobSerializer)
    def post(self, request: Request, id: int) -> Response:
        checked = check_update(actor=self.actor, job=get_job(self.actor, id), document=request.data)
        most = settings.GPUYARD_MAX_UPLOAD_BYTES
        return Response({"project": checked.project.slug, "simulated": False, "max_upload_bytes": most})


class ServiceRollback(_ServiceView):
    @extend_schema(summary="Roll a service back", request=RollbackSerializer, responses=ServiceSerializer)
    def post(self, request: Request, id: int) -> Response:
        job = get_job(self.actor, id)
        roll_back_service(actor=self.actor, job=job, number=self.read(RollbackSerializer)["revision"])
        return self.show(id)
