from datetime import datetime
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from marketplace.resuming import resume_job
from portal.api.base import View
from portal.api.fields import Moment, Seconds
from portal.api.job_serializers import JobSerializer
from portal.api.job_views import JobView
from projects.access import require_operator, require_user
from scheduler.idle import queries
from scheduler.idle.models import IdleAction, IdlePolicy, IdleWatch
from scheduler.idle.services import keep_idle_job, remove_policy, set_policy
from scheduler.jobs.queries import get_job
from scheduler.sharing.queries import get_queue, visible_queues


class IdleQuery(serializers.Serializer[Any]):
    stopped = serializers.BooleanField(default=False, help_text="Those that were stopped, instead of those idle now.")
    job = serializers.IntegerField(required=False, min_value=1, max_value=2**63 - 1)


class IdleJobSerializer(serializers.Serializer[IdleWatch]):
    job = serializers.IntegerField(source="job_id")
    task = serializers.IntegerField(source="attempt.task.index", allow_null=True)
    name = serializers.CharField(source="job.name")
    project = serializers.CharField(source="job.project.slug")
    owner = serializers.CharField(source="job.owner.username")
    queue = serializers.CharField(source="job.queue.name")
    simulated = serializers.BooleanField(source="job.simulated")
    gpus = serializers.FloatField(help_text="In whole GPUs.")
    idle_s = serializers.IntegerField()
    flagged_at = serializers.DateTimeField(allow_null=True)
    warned_at = serializers.DateTimeField(allow_null=True)
    stops_at = serializers.SerializerMethodField(help_text="If it stays idle.")
    kept_until = serializers.DateTimeField(allow_null=True)
    extensions_left = serializers.SerializerMethodField()
    stopped_at = serializers.DateTimeField(allow_null=True)
    won_gpu_seconds = serializers.FloatField()
    reused_gpu_seconds = serializers.FloatField()

    def get_stops_at(self, watch: IdleWatch) -> datetime | None:
        return queries.outlook_of(watch).stops_at

    def get_extensions_left(self, watch: IdleWatch) -> int:
        return queries.outlook_of(watch).extensions_left


class SavingsQuery(serializers.Serializer[Any]):
    since = Moment(required=False, help_text="By default, 30 days ago.")


class SavingsSerializer(serializers.Serializer[Any]):
    stops = serializers.IntegerField()
    won_gpu_hours = serializers.FloatField(help_text="Had the jobs idled on to their time limits, for a day at most.")
    reused_gpu_hours = serializers.FloatField(help_text="The part that other jobs then held.")
    simulated_gpu_hours = serializers.FloatField(help_text="The part that is simulated.")


class IdleKeepSerializer(serializers.Serializer[Any]):
    for_s = Seconds(required=False, help_text="By default, the longest that the policy allows.")


class IdlePolicyChangeSerializer(serializers.Serializer[Any]):
    action = serializers.ChoiceField(IdleAction.choices, required=False)
    flag_after_s = Seconds(required=False)
    warn_after_s = Seconds(required=False)
    stop_after_s = Seconds(required=False)
    startup_s = Seconds(required=False, help_text="For this long, a program that has yet to use its GPUs is not idle.")
    extension_s = Seconds(required=False, help_text="The most time that an owner can ask for at once.")
    max_extensions = serializers.IntegerField(required=False, min_value=0, max_value=1000)
    stop_notebooks = serializers.BooleanField(required=False)


class IdlePolicySerializer(IdlePolicyChangeSerializer):
    queue = serializers.CharField(source="queue.name")


class IdleJobs(View):
    ordering = "-attempt_id"

    @extend_schema(summary="List idle jobs", parameters=[IdleQuery], responses=IdleJobSerializer(many=True))
    def get(self, request: Request) -> Response:
        query = self.read_query(IdleQuery)
        watches = queries.stopped(self.actor) if query["stopped"] else queries.flagged(self.actor)
        return self.page(watches.filter(job=query["job"]) if "job" in query else watches, IdleJobSerializer)


class IdleSavings(View):
    @extend_schema(summary="Sum the GPU-hours won back", parameters=[SavingsQuery], responses=SavingsSerializer)
    def get(self, request: Request) -> Response:
        require_user(self.actor)
        since = self.read_query(SavingsQuery).get("since") or timezone.now() - queries.LATELY
        return Response(SavingsSerializer(queries.savings(self.actor, since)).data)


class IdleKeep(View):
    pagination_class = None

    @extend_schema(summary="Let a job be idle for longer", request=IdleKeepSerializer, responses=IdleJobSerializer)
    def post(self, request: Request, id: int) -> Response:
        kept = keep_idle_job(actor=self.actor, job=get_job(self.actor, id), **self.read(IdleKeepSerializer))
        return Response(IdleJobSerializer(kept[0]).data)


class JobResume(JobView):
    @extend_schema(summary="Go on with a job that was stopped as idle", request=None, responses={201: JobSerializer})
    def post(self, request: Request, id: int) -> Response:
        return Response(self.show(resume_job(actor=self.actor, job=get_job(self.actor, id)).pk).data, status=201)


class IdlePolicies(View):
    ordering = "id"

    @extend_schema(summary="List the idle policies of the caller's queues", responses=IdlePolicySerializer(many=True))
    def get(self, request: Request) -> Response:
        policies = IdlePolicy.objects.filter(queue__in=visible_queues(self.actor)).select_related("queue")
        return self.page(policies, IdlePolicySerializer)


class QueueIdlePolicy(View):
    @extend_schema(summary="Set an idle policy", request=IdlePolicyChangeSerializer, responses=IdlePolicySerializer)
    def put(self, request: Request, name: str) -> Response:
        require_operator(self.actor)
        values = self.read(IdlePolicyChangeSerializer, partial=True)
        policy = set_policy(actor=self.actor, queue=get_queue(self.actor, name), **values)
        return Response(IdlePolicySerializer(policy).data)

    @extend_schema(summary="Turn a queue's idle policy off", responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        require_operator(self.actor)
        remove_policy(actor=self.actor, queue=get_queue(self.actor, name))
        return Response(status=204)
