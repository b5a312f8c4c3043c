from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from marketplace.catalogue.models import JobTemplate, Preset, Scenario
from marketplace.catalogue.queries import get_template, offered_scenarios, visible_templates
from marketplace.catalogue.services import change_template, delete_template, run_again, run_template, save_template
from portal.api.base import View
from portal.api.job_serializers import JobSerializer, UploadSerializer
from portal.api.job_views import JobView
from projects.access import get_project
from projects.errors import Invalid
from scheduler.jobs.jobfile import read_job_file
from scheduler.jobs.queries import get_job


class PresetSerializer(serializers.ModelSerializer[Preset]):
    job = serializers.JSONField(source="document", read_only=True)

    class Meta:
        model = Preset
        fields = read_only_fields = ["name", "summary", "needs", "job", "starter_name", "starter_text"]


class CatalogueEntrySerializer(serializers.ModelSerializer[Scenario]):
    presets = PresetSerializer(many=True, read_only=True)

    class Meta:
        model = Scenario
        fields = read_only_fields = ["slug", "title", "summary", "presets"]


class TemplateSerializer(serializers.ModelSerializer[JobTemplate]):
    project = serializers.CharField(read_only=True)
    owner = serializers.CharField(read_only=True)
    upload = UploadSerializer(read_only=True, allow_null=True)

    class Meta:
        model = JobTemplate
        fields = read_only_fields = ["id", "name", "project", "owner", "shared", "job", "upload", "updated_at"]


class TemplateChangeSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    shared = serializers.BooleanField(required=False, help_text="Everyone in its project sees it.")
    job = serializers.JSONField(required=False, help_text="A job file's keys, or its text.")
    upload = serializers.CharField(required=False, allow_blank=True, help_text="The id of an uploaded folder.")


class NewTemplateSerializer(TemplateChangeSerializer):
    project = serializers.CharField(required=False, help_text="Not needed where the caller has one project.")
    from_job = serializers.IntegerField(required=False, help_text="Instead of `job`: this job, with its folder.")


class TemplateQuery(serializers.Serializer[Any]):
    project = serializers.CharField(required=False)


class Scenarios(View):
    ordering = "position"

    @extend_schema(summary="List the catalogue's scenarios", responses=CatalogueEntrySerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(offered_scenarios(self.actor), CatalogueEntrySerializer)


class Templates(View):
    @extend_schema(summary="List templates", parameters=[TemplateQuery], responses=TemplateSerializer(many=True))
    def get(self, request: Request) -> Response:
        templates = visible_templates(self.actor)
        if slug := self.read_query(TemplateQuery).get("project"):
            templates = templates.filter(project=get_project(self.actor, slug))
        return self.page(templates, TemplateSerializer)

    @extend_schema(summary="Save a template", request=NewTemplateSerializer, responses={201: TemplateSerializer})
    def post(self, request: Request) -> Response:
        given = _with_document(self.read(NewTemplateSerializer))
        if ("document" in given) == ("from_job" in given):
            raise Invalid("Give either job or from_job.", field="job")
        if "from_job" in given:
            job = get_job(self.actor, given.pop("from_job"))
            document = {key: value for key, value in job.spec.items() if key != "project"}
            given = {"document": document, "project": job.project.slug, "upload": str(job.upload_id or "")} | given
        return Response(TemplateSerializer(save_template(actor=self.actor, **given)).data, status=201)


class OneTemplate(View):
    @extend_schema(summary="Show a template", responses=TemplateSerializer)
    def get(self, request: Request, id: int) -> Response:
        return Response(TemplateSerializer(get_template(self.actor, id)).data)

    @extend_schema(summary="Change or share a template", request=TemplateChangeSerializer, responses=TemplateSerializer)
    def patch(self, request: Request, id: int) -> Response:
        template = get_template(self.actor, id)
        given = _with_document(self.read(TemplateChangeSerializer, partial=True))
        return Response(TemplateSerializer(change_template(actor=self.actor, template=template, **given)).data)

    @extend_schema(summary="Delete a template", responses={204: None})
    def delete(self, request: Request, id: int) -> Response:
        delete_template(actor=self.actor, template=get_template(self.actor, id))
        return Response(status=204)


class TemplateRun(JobView):
    @extend_schema(summary="Submit a template's job", request=None, responses={201: JobSerializer})
    def post(self, request: Request, id: int) -> Response:
        return self.show(run_template(actor=self.actor, template=get_template(self.actor, id)).pk, status=201)


class JobAgain(JobView):
    @extend_schema(summary="Submit a job again, in the same folder", request=None, responses={201: JobSerializer})
    def post(self, request: Request, id: int) -> Response:
        return self.show(run_again(actor=self.actor, job=get_job(self.actor, id)).pk, status=201)


def _with_document(given: dict[str, Any]) -> dict[str, Any]:
    if (job := given.pop("job", None)) is not None:
        given["document"] = read_job_file(job.encode(errors="surrogatepass")) if isinstance(job, str) else job
    return given
