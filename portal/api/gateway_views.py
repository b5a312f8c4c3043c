from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from marketplace.notebooks import reopen_notebook
from portal.api.base import View
from portal.api.job_serializers import JobSerializer
from portal.api.job_views import JobView
from scheduler.gateway.models import Endpoint
from scheduler.gateway.notebooks import keep_notebook, stops_at
from scheduler.gateway.queries import job_load, job_url, live_endpoints
from scheduler.jobs.queries import get_job


class EndpointSerializer(serializers.ModelSerializer[Endpoint]):
    task = serializers.IntegerField(source="member.attempt.task.index", allow_null=True)
    node = serializers.CharField(source="member.node.name")
    idle_stop_at = serializers.SerializerMethodField(help_text="When a notebook stops unless it is used.")

    class Meta:
        model = Endpoint
        fields = read_only_fields = [
            *("task", "node", "listening", "ready", "draining", "routed"),
            *("open_requests", "load", "last_request_at", "idle_stop_at"),
        ]

    @extend_schema_field(serializers.DateTimeField(allow_null=True))
    def get_idle_stop_at(self, endpoint: Endpoint) -> object:
        return (at := stops_at(endpoint, endpoint.job)) and serializers.DateTimeField().to_representation(at)


class EndpointsSerializer(serializers.Serializer[Any]):
    url = serializers.CharField(allow_null=True)
    load = serializers.FloatField(allow_null=True, help_text="The mean number of requests in flight.")
    results = EndpointSerializer(many=True)
    next = serializers.CharField(allow_null=True, default=None)


class JobEndpoints(View):
    pagination_class = None

    @extend_schema(summary="Show where a job's requests go", responses=EndpointsSerializer)
    def get(self, request: Request, id: int) -> Response:
        job = get_job(self.actor, id)
        live = live_endpoints().filter(job=job).select_related("job", "member__node", "member__attempt__task")
        return Response(
            EndpointsSerializer({"url": job_url(job), "load": job_load(job), "results": live.order_by("pk")}).data
        )


class KeepNotebook(View):
    @extend_schema(summary="Start a notebook's idle time afresh", request=None, responses={204: None})
    def post(self, request: Request, id: int) -> Response:
        keep_notebook(actor=self.actor, job=get_job(self.actor, id))
        return Response(status=204)


class ReopenNotebook(JobView):
    @extend_schema(summary="Order a notebook again, with its files", request=None, responses={201: JobSerializer})
    def post(self, request: Request, id: int) -> Response:
        job, left_out = reopen_notebook(actor=self.actor, job=get_job(self.actor, id))
        return Response(self.show(job.pk).data | {"files_left_out": left_out}, status=201)
