from typing import Any

from django.conf import settings
from django.db.models import Prefetch, QuerySet
from django.http import FileResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from marketplace.orders import check_order, place_order
from marketplace.quoting.forecasts import add_missing_forecast, with_forecasts
from marketplace.quoting.keeping import accept
from portal.api import job_serializers as shapes
from portal.api.base import View, content_length
from portal.api.parsers import JobFileParser, JsonParser, UnreadArchive
from projects.access import get_project
from projects.queries import only_project
from scheduler.jobs.log_chunks import Only
from scheduler.jobs.logs import log_text, read_page
from scheduler.jobs.models import Attempt, Job
from scheduler.jobs.outputs import get_output
from scheduler.jobs.queries import get_job, listed_jobs, owned_by, require_rank, task_counts_of, with_places
from scheduler.jobs.services import cancel_job
from scheduler.jobs.spec import JobSpec
from scheduler.jobs.uploads import store_upload


class JobView(View):
    def shown_jobs(self) -> QuerySet[Job]:
        attempts = with_places(Attempt.objects.filter(job__task_count=1))
        jobs = with_forecasts(listed_jobs(self.actor))
        return jobs.prefetch_related(Prefetch("attempts", attempts, to_attr="listed_attempts"))

    def show(self, job_id: int, *, status: int = 200) -> Response:
        job = self.shown_jobs().filter(pk=job_id).first() or get_job(self.actor, job_id)
        if self.request.method == "GET":
            add_missing_forecast(job)
        return Response(shapes.show_jobs([job], request=self.request)[0], status=status)


class Jobs(JobView):
    parser_classes = [JsonParser, JobFileParser]

    @extend_schema(summary="List jobs", parameters=[shapes.JobQuery], responses=shapes.JobSerializer(many=True))
    def get(self, request: Request) -> Response:
        query = self.read_query(shapes.JobQuery)
        if "project" in query:
            query["project"] = get_project(self.actor, query["project"])
        jobs = owned_by(self.shown_jobs(), username=query.pop("owner")) if "owner" in query else self.shown_jobs()
        lookups = {"project": "project", "state": "state__in", "search": "name__icontains"}
        shown = self.paginate_queryset(jobs.filter(**{lookups[name]: value for name, value in query.items()})) or []
        return self.get_paginated_response(shapes.show_jobs(shown, request=request, task_counts=task_counts_of(shown)))

    @extend_schema(
        summary="Submit a job", parameters=[shapes.OrderQuery], request=JobSpec, responses={201: shapes.JobSerializer}
    )
    def post(self, request: Request) -> Response:
        query = self.read_query(shapes.OrderQuery) if request.query_params else {}
        job = place_order(actor=self.actor, document=request.data, **query)
        # A new job has neither attempts nor a forecast, so nothing need be read back.
        job.listed_attempts = []  # type: ignore[attr-defined]
        Job.forecast.related.set_cached_value(job, None)
        return Response(shapes.show_jobs([job], request=request)[0], status=201)


class JobCheck(View):
    parser_classes = [JsonParser, JobFileParser]

    @extend_schema(
        summary="Check a job without submitting it",
        parameters=[shapes.OrderQuery],
        request=JobSpec,
        responses=shapes.CheckedJobSerializer,
    )
    def post(self, request: Request) -> Response:
        query = self.read_query(shapes.OrderQuery)
        accepted = accept(self.actor, query.pop("quote"), query.pop("option"))
        checked = check_order(actor=self.actor, document=request.data, accepted=accepted, **query)
        return Response(
            {
                "project": checked.project.slug,
                "simulated": checked.spec.simulate is not None,
                "max_upload_bytes": settings.GPUYARD_MAX_UPLOAD_BYTES,
            }
        )


class OneJob(JobView):
    @extend_schema(summary="Show a job", responses=shapes.JobSerializer)
    def get(self, request: Request, id: int) -> Response:
        return self.show(id)


class JobCancel(JobView):
    @extend_schema(summary="Cancel a job", request=None, responses=shapes.JobSerializer)
    def post(self, request: Request, id: int) -> Response:
        cancel_job(actor=self.actor, job=get_job(self.actor, id))
        return self.show(id)


class JobEvents(View):
    ordering = "id"

    @extend_schema(summary="List a job's changes of state", responses=shapes.EventSerializer(many=True))
    def get(self, request: Request, id: int) -> Response:
        return self.page(get_job(self.actor, id).events.all(), shapes.EventSerializer)


class JobLogs(View):
    @extend_schema(summary="Read a job's log", parameters=[shapes.LogQuery], responses=shapes.LogPageSerializer)
    def get(self, request: Request, id: int) -> Response:
        job, query = get_job(self.actor, id), self.read_query(shapes.LogQuery)
        require_rank(job, query["rank"])
        place = {name: query.pop(name) for name in ("after", "before", "limit")}
        page = read_page(job, only=Only(**query), **place)
        side = "after" if place["before"] is None else "before"
        following = replace_query_param(request.build_absolute_uri(), side, page.cursor) if page.has_more else None
        return Response(page.as_json() | {"next": following})


class JobLogDownload(View):
    @extend_schema(
        summary="Download a job's whole log",
        parameters=[shapes.LogFilterQuery],
        responses={(200, "text/plain"): OpenApiTypes.STR},
    )
    def get(self, request: Request, id: int) -> StreamingHttpResponse:
        job, query = get_job(self.actor, id), self.read_query(shapes.LogFilterQuery)
        require_rank(job, query["rank"])
        response = StreamingHttpResponse(log_text(job, Only(**query)), content_type="text/plain; charset=utf-8")
        response["Content-Disposition"] = content_disposition_header(True, f"job-{id}.log") or ""
        return response


class JobOutputs(View):
    ordering = "path"

    @extend_schema(summary="List a job's outputs", responses=shapes.OutputSerializer(many=True))
    def get(self, request: Request, id: int) -> Response:
        return self.page(get_job(self.actor, id).outputs.all(), shapes.OutputSerializer)


class JobOutput(View):
    @extend_schema(summary="Download an output", responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    def get(self, request: Request, id: int, path: str) -> FileResponse:
        output = get_output(get_job(self.actor, id), path)
        return file_reply(output.file, output.path)


class Uploads(View):
    parser_classes = [UnreadArchive]
    streams_body = True

    @extend_schema(
        summary="Upload a working folder",
        parameters=[shapes.ProjectQuery],
        request={"application/gzip": OpenApiTypes.BINARY},
        responses={201: shapes.UploadSerializer},
    )
    def post(self, request: Request) -> Response:
        slug = self.read_query(shapes.ProjectQuery)["project"]
        project = get_project(self.actor, slug) if slug else only_project(self.actor)
        upload = store_upload(actor=self.actor, project=project, stream=request._request, size=content_length(request))
        return Response(shapes.UploadSerializer(upload).data, status=201)


def file_reply(stored: Any, name: str) -> FileResponse:
    """Always an attachment of no known type, so that a job's HTML can never run as one of the portal's pages."""
    response = FileResponse(
        stored.open("rb"), as_attachment=True, filename=name, content_type="application/octet-stream"
    )
    response.block_size = 2**20
    return response
