import threading
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote

from django.conf import settings
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from marketplace.quoting.forecasts import current_forecast
from portal.api.fields import Money
from portal.api.progress_views import ProgressSerializer
from portal.api.quote_serializers import ForecastSerializer
from projects.errors import quoted, suggest
from scheduler.gateway.queries import job_url
from scheduler.jobs.expiry import expiries_of
from scheduler.jobs.log_chunks import MAX_SEARCH_CHARS
from scheduler.jobs.logs import MAX_PAGE_LINES
from scheduler.jobs.models import Attempt, Job, JobEvent, Member, Output, Upload
from scheduler.jobs.moves import task_counts
from scheduler.jobs.queries import resources_of
from scheduler.jobs.states import State


class MemberSerializer(serializers.ModelSerializer[Member]):
    node = serializers.CharField(source="node.name")
    gpus = serializers.SerializerMethodField()

    class Meta:
        model = Member
        fields = ["rank", "node", "gpus", "exit_code"]

    def get_gpus(self, member: Member) -> list[str]:
        return [claim.device.uuid for claim in member.claims.all()]


class FailureSerializer(serializers.Serializer[Any]):
    rank = serializers.IntegerField()
    node = serializers.CharField()
    last_lines = serializers.ListField(child=serializers.CharField())


class AttemptSerializer(serializers.ModelSerializer[Attempt]):
    members = MemberSerializer(many=True)
    failure = FailureSerializer(allow_null=True, help_text="The member that failed first.")
    progress = ProgressSerializer(allow_null=True)

    class Meta:
        model = Attempt
        fields = [
            "number",
            "cluster",
            "started_at",
            "ended_at",
            "reason",
            "message",
            "members",
            "failure",
            "progress",
            "checkpoint_at",
        ]


class AskedResourcesSerializer(serializers.Serializer[Any]):
    nodes = serializers.IntegerField()
    gpus = serializers.FloatField()
    gpu_models = serializers.ListField(child=serializers.CharField())
    mig = serializers.CharField(allow_null=True)
    cpus = serializers.FloatField(allow_null=True)
    memory_mib = serializers.IntegerField(allow_null=True)


class ExpirySerializer(serializers.Serializer[Any]):
    kept_days = serializers.IntegerField(allow_null=True, help_text="After the job ends. Null is for ever.")
    expires_at = serializers.DateTimeField(allow_null=True, help_text="At the earliest. Null until the job ends.")
    expired_at = serializers.DateTimeField(allow_null=True)


class RetentionSerializer(serializers.Serializer[Any]):
    log = ExpirySerializer()
    outputs = ExpirySerializer()
    upload = ExpirySerializer()
    job = ExpirySerializer()


class JobSerializer(serializers.ModelSerializer[Job]):
    project = serializers.CharField(source="project.slug")
    owner = serializers.CharField(source="owner.username")
    queue = serializers.CharField(source="queue.name")
    cost = Money()
    ceiling = serializers.DecimalField(None, 10, allow_null=True, help_text="The most that it is billed.")
    currency = serializers.SerializerMethodField()
    url = serializers.SerializerMethodField()
    service_url = serializers.SerializerMethodField(help_text="Where the port that it serves takes requests.")
    resources = serializers.SerializerMethodField()
    time_limit_s = serializers.SerializerMethodField(help_text="Null for a service with none.")
    tasks = serializers.SerializerMethodField()
    retention = serializers.SerializerMethodField()
    forecast = serializers.SerializerMethodField()
    attempts = AttemptSerializer(source="listed_attempts", many=True, allow_null=True)

    class Meta:
        model = Job
        fields = [
            *("id", "name", "project", "owner", "queue", "simulated", "state", "reason", "message", "exit_code"),
            *("cost", "currency", "url", "submitted_at", "started_at", "ended_at", "resources", "time_limit_s"),
            *("service_url", "retention"),
            *("ceiling", "preemptible", "start_by", "forecast", "spec", "tasks", "retry_of", "attempts"),
        ]
        read_only_fields = fields

    def get_currency(self, job: Job) -> str:
        return settings.GPUYARD_CURRENCY

    def get_url(self, job: Job) -> str:
        return self.context["request"].build_absolute_uri(f"/jobs/{job.pk}/")

    def get_service_url(self, job: Job) -> str | None:
        return job_url(job)

    @extend_schema_field(AskedResourcesSerializer)
    def get_resources(self, job: Job) -> dict[str, Any]:
        return resources_of(job)

    def get_time_limit_s(self, job: Job) -> int | None:
        return None if job.open_ended else job.time_limit_s

    @extend_schema_field(ForecastSerializer(allow_null=True))
    def get_forecast(self, job: Job) -> dict[str, Any] | None:
        forecast = current_forecast(job)
        return ForecastSerializer(forecast).data if forecast else None

    @extend_schema_field(RetentionSerializer)
    def get_retention(self, job: Job) -> dict[str, Any]:
        # Five nested serializers for each job would slow every submission and list.
        shown = self.fields["ended_at"].to_representation
        return {
            part: {"kept_days": days, "expires_at": shown(expires_at), "expired_at": shown(expired_at)}
            for part, (days, expires_at, expired_at) in expiries_of(job).items()
        }

    def get_tasks(self, job: Job) -> dict[str, int]:
        return dict(self.context.get("task_counts", {}).get(job.pk) or task_counts(job))

    def to_representation(self, instance: Job) -> dict[str, Any]:
        shown = super().to_representation(instance)
        return shown if instance.task_count == 1 else shown | {"attempts": None}


class _Kept(threading.local):
    """Making a serializer's fields takes longer than showing ten jobs with them, so each thread keeps one."""

    def __init__(self) -> None:
        self.context: dict[str, Any] = {}
        self.serializer = JobSerializer(context=self.context)


_kept = _Kept()


def show_jobs(jobs: Iterable[Job], **context: Any) -> list[dict[str, Any]]:
    _kept.context.update(context)
    try:
        return list(map(_kept.serializer.to_representation, jobs))
    finally:
        _kept.context.clear()


class JobQuery(serializers.Serializer[Any]):
    project = serializers.CharField(required=False)
    state = serializers.CharField(required=False, help_text="One state, or several with commas.")
    owner = serializers.CharField(required=False)
    search = serializers.CharField(required=False, help_text="Part of the name.")

    def validate_state(self, text: str) -> list[str]:
        states = [state.strip().lower() for state in text.split(",")]
        for state in states:
            if state not in State.values:
                raise serializers.ValidationError(f"{quoted(state)} is not a state. {suggest(state, State.values)}")
        return states


class ProjectQuery(serializers.Serializer[Any]):
    project = serializers.CharField(default="", help_text="Not needed where the caller has one project.")


class OrderQuery(ProjectQuery):
    upload = serializers.CharField(default="", help_text="The id of an uploaded folder.")
    quote = serializers.CharField(default="", help_text="The id of a quote, to whose ceiling the job is held.")
    option = serializers.CharField(default="", help_text="The key of one of its options; the job as written if none.")


class CheckedJobSerializer(serializers.Serializer[Any]):
    project = serializers.CharField()
    simulated = serializers.BooleanField()
    max_upload_bytes = serializers.IntegerField()


class UploadSerializer(serializers.ModelSerializer[Upload]):
    class Meta:
        model = Upload
        fields = read_only_fields = ["id", "size", "files"]


class EventSerializer(serializers.ModelSerializer[JobEvent]):
    class Meta:
        model = JobEvent
        fields = read_only_fields = ["at", "state", "reason", "message"]


class OutputSerializer(serializers.ModelSerializer[Output]):
    url = serializers.SerializerMethodField()

    class Meta:
        model = Output
        fields = read_only_fields = ["path", "size", "sha256", "url"]

    def get_url(self, output: Output) -> str:
        return self.context["request"].build_absolute_uri(f"/api/v1/jobs/{output.job_id}/outputs/{quote(output.path)}")


class LogFilterQuery(serializers.Serializer[Any]):
    rank = serializers.IntegerField(default=None, min_value=0, help_text="Only the lines of this node of the job.")
    task = serializers.IntegerField(default=None, min_value=0, help_text="Only the lines of an array's task, by index.")
    search = serializers.CharField(
        default="",
        max_length=MAX_SEARCH_CHARS,
        trim_whitespace=False,
        help_text="Only lines that hold this text, in any case.",
    )
    # DRF takes declared fields off the class, so this does not hide the serializer's own `errors`.
    errors = serializers.BooleanField(default=False, help_text="Only errors, on any stream.")  # type: ignore[assignment]


class LogQuery(LogFilterQuery):
    after = serializers.IntegerField(default=0, min_value=0, help_text="The last `seq` that the caller has.")
    before = serializers.IntegerField(default=None, min_value=1, help_text="Read backwards from this `seq`.")
    limit = serializers.IntegerField(default=1000, min_value=1, max_value=MAX_PAGE_LINES)


class UnfinishedLineSerializer(serializers.Serializer[Any]):
    rank = serializers.IntegerField()
    task = serializers.IntegerField(allow_null=True)
    stream = serializers.ChoiceField(["stdout", "stderr", "system"])
    text = serializers.CharField()


class LogLineSerializer(UnfinishedLineSerializer):
    seq = serializers.IntegerField()
    error = serializers.BooleanField()


class LogPageSerializer(serializers.Serializer[Any]):
    results = LogLineSerializer(many=True)
    next = serializers.URLField(allow_null=True)
    unfinished = UnfinishedLineSerializer(many=True)
    cursor = serializers.IntegerField(help_text="The `after`, or the `before`, with which to go on.")
    last_seq = serializers.IntegerField(help_text="The log's last line so far.")
    capped = serializers.BooleanField()
    complete = serializers.BooleanField()
    expired_at = serializers.DateTimeField(allow_null=True, help_text="Once set, one system line says so.")
