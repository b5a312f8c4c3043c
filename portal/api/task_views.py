from typing import Any

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from marketplace.retries import retry_failed
from portal.api import job_serializers as shapes
from portal.api.base import View
from portal.api.job_views import JobView
from scheduler.jobs.arrays import with_last_attempt
from scheduler.jobs.models import Attempt, Task
from scheduler.jobs.queries import get_job


class LastAttemptSerializer(serializers.ModelSerializer[Attempt]):
    failure = shapes.FailureSerializer(allow_null=True)

    class Meta:
        model = Attempt
        fields = read_only_fields = ["number", "started_at", "ended_at", "failure"]


class TaskSerializer(serializers.ModelSerializer[Task]):
    last_attempt = serializers.SerializerMethodField()

    class Meta:
        model = Task
        fields = ["index", "state", "reason", "message", "exit_code", "last_attempt"]

    @extend_schema_field(LastAttemptSerializer(allow_null=True))
    def get_last_attempt(self, task: Any) -> Any:
        return LastAttemptSerializer(task.last_attempts[0]).data if task.last_attempts else None


class TaskQuery(shapes.JobQuery):
    project = owner = search = None  # type: ignore[assignment]


class JobTasks(View):
    ordering = "id"

    @extend_schema(summary="List a job's tasks", parameters=[TaskQuery], responses=TaskSerializer(many=True))
    def get(self, request: Request, id: int) -> Response:
        tasks = get_job(self.actor, id).tasks.all()
        if states := self.read_query(TaskQuery).get("state"):
            tasks = tasks.filter(state__in=states)
        return self.page(with_last_attempt(tasks), TaskSerializer)


class JobRetry(JobView):
    @extend_schema(
        summary="Run an array's failed tasks again, as a new job", request=None, responses={201: shapes.JobSerializer}
    )
    def post(self, request: Request, id: int) -> Response:
        return self.show(retry_failed(actor=self.actor, job=get_job(self.actor, id)).pk, status=201)
