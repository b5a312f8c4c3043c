"""A project's volumes, and the data sets that operators publish."""

from typing import Any, TypeVar

from django.db.models import QuerySet
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from projects.access import Right, get_project, require, require_operator
from projects.data_sets import get_data_set, publish_data_set, visible_data_sets, withdraw_data_set
from projects.errors import Invalid, quoted, suggest
from projects.models import DataSet, Project, Team, Volume, slug_rule
from projects.services.volumes import create_volume, pick_storage
from scheduler.jobs.units import format_size, parse_size_mib
from scheduler.volumes.queries import get_volume, volumes_of
from scheduler.volumes.services import delete_volume, set_volume_quota

_Scope = TypeVar("_Scope", Team, Project)


@extend_schema_field(OpenApiTypes.STR)
class Quota(serializers.Field[int, Any, str, Any]):
    def __init__(self, **options: Any) -> None:
        super().__init__(source="quota_mib", allow_null=True, help_text="Such as 500GB. Null is none.", **options)

    def to_internal_value(self, data: Any) -> int:
        try:
            return parse_size_mib(data)
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None

    def to_representation(self, value: int) -> str:
        return format_size(value)


class VolumeSerializer(serializers.ModelSerializer[Volume]):
    storage = serializers.CharField(required=False)
    quota = Quota(required=False)
    encrypted = serializers.BooleanField(required=False, help_text="At rest, with gocryptfs. It cannot be changed.")
    quota_bytes = serializers.IntegerField(read_only=True, allow_null=True)
    over_quota = serializers.BooleanField(read_only=True)

    class Meta:
        model = Volume
        fields = [
            "name",
            "storage",
            "encrypted",
            "quota",
            "quota_bytes",
            "used_bytes",
            "over_quota",
            "measured_at",
            "created_at",
        ]


class VolumeQuotaSerializer(serializers.Serializer[Any]):
    quota = Quota()


class Audience(serializers.ListField):
    child = serializers.CharField(max_length=40)

    def to_representation(self, data: Any) -> list[Any]:
        """Only operators learn who else has a data set."""
        return sorted(scope.slug for scope in data.all()) if self.context["actor"].is_operator else []


class DataSetChangeSerializer(serializers.Serializer[Any]):
    description = serializers.CharField(max_length=500, required=False, allow_blank=True)
    everyone = serializers.BooleanField(required=False)
    teams = Audience(required=False, max_length=1_000, help_text="Shown only to operators.")
    projects = Audience(required=False, max_length=1_000, help_text="Shown only to operators.")


class DataSetSerializer(DataSetChangeSerializer):
    name = serializers.CharField(max_length=40, validators=[slug_rule])
    storage = serializers.CharField(required=False)
    path = serializers.CharField(
        max_length=1_000, required=False, allow_blank=True, help_text="Below the storage. Left out, it is uploaded."
    )
    created_at = serializers.DateTimeField(read_only=True)


class Volumes(View):
    ordering = "name"

    @extend_schema(summary="List a project's volumes", responses=VolumeSerializer(many=True))
    def get(self, request: Request, slug: str) -> Response:
        return self.page(volumes_of(get_project(self.actor, slug)), VolumeSerializer)

    @extend_schema(summary="Create a volume", request=VolumeSerializer, responses={201: VolumeSerializer})
    def post(self, request: Request, slug: str) -> Response:
        project = get_project(self.actor, slug)
        volume = create_volume(actor=self.actor, project=project, **self.read(VolumeSerializer))
        return Response(VolumeSerializer(volume).data, status=201)


class OneVolume(View):
    @extend_schema(summary="Read a volume", responses=VolumeSerializer)
    def get(self, request: Request, slug: str, name: str) -> Response:
        return Response(VolumeSerializer(get_volume(get_project(self.actor, slug), name)).data)

    @extend_schema(summary="Set a volume's quota", request=VolumeQuotaSerializer, responses=VolumeSerializer)
    def patch(self, request: Request, slug: str, name: str) -> Response:
        volume = get_volume(get_project(self.actor, slug), name)
        require(self.actor, Right.MANAGE, volume.project)
        volume = set_volume_quota(actor=self.actor, volume=volume, **self.read(VolumeQuotaSerializer))
        return Response(VolumeSerializer(volume).data)

    @extend_schema(summary="Delete a volume and all its files", responses={204: None})
    def delete(self, request: Request, slug: str, name: str) -> Response:
        delete_volume(actor=self.actor, volume=get_volume(get_project(self.actor, slug), name))
        return Response(status=204)


class _DataSetView(View):
    def publish(self, data_set: DataSet, given: dict[str, Any]) -> dict[str, Any]:
        teams = _named(Team.objects.all(), given.pop("teams", None), "teams")
        projects = _named(Project.objects.all(), given.pop("projects", None), "projects")
        for field, value in given.items():
            setattr(data_set, field, value)
        return self.shown(publish_data_set(actor=self.actor, data_set=data_set, teams=teams, projects=projects))

    def shown(self, data_set: DataSet) -> dict[str, Any]:
        return DataSetSerializer(data_set, context={"actor": self.actor}).data


class DataSets(_DataSetView):
    ordering = "name"

    @extend_schema(summary="List the data sets that you can mount", responses=DataSetSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(visible_data_sets(self.actor).prefetch_related("teams", "projects"), DataSetSerializer)

    @extend_schema(summary="Publish a data set", request=DataSetSerializer, responses={201: DataSetSerializer})
    def post(self, request: Request) -> Response:
        require_operator(self.actor)
        given = self.read(DataSetSerializer)
        return Response(self.publish(DataSet(storage=pick_storage(given.pop("storage", ""))), given), status=201)


class OneDataSet(_DataSetView):
    @extend_schema(summary="Read a data set", responses=DataSetSerializer)
    def get(self, request: Request, name: str) -> Response:
        return Response(self.shown(get_data_set(self.actor, name)))

    @extend_schema(summary="Change who has a data set", request=DataSetChangeSerializer, responses=DataSetSerializer)
    def patch(self, request: Request, name: str) -> Response:
        data_set = get_data_set(self.actor, name)
        require_operator(self.actor)
        return Response(self.publish(data_set, self.read(DataSetChangeSerializer, partial=True)))

    @extend_schema(summary="Withdraw a data set, and keep its files", responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        withdraw_data_set(actor=self.actor, data_set=get_data_set(self.actor, name))
        return Response(status=204)


def _named(scopes: QuerySet[_Scope], slugs: list[str] | None, field: str) -> list[_Scope] | None:
    if slugs is None:
        return None
    found = scopes.in_bulk(slugs, field_name="slug")
    for slug in slugs:
        if slug not in found:
            known = suggest(slug, scopes.values_list("slug", flat=True))
            raise Invalid(f"There is no {field.removesuffix('s')} {quoted(slug)}. {known}", field=field)
    return list(found.values())
