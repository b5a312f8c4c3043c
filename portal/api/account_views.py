from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from portal.api.fields import PeriodQuery
from projects.access import allowed_projects, get_project
from projects.models import AuditRecord
from projects.queries import visible_audit


class MeSerializer(serializers.Serializer[Any]):
    username = serializers.CharField()
    operator = serializers.BooleanField()
    projects = serializers.ListField(child=serializers.CharField())
    token_id = serializers.IntegerField(allow_null=True)
    scopes = serializers.ListField(child=serializers.CharField(), allow_null=True, help_text="Null is all.")


class AuditQuery(PeriodQuery):
    actor = serializers.CharField(required=False)


class AuditSerializer(serializers.ModelSerializer[AuditRecord]):
    project = serializers.CharField(allow_null=True)

    class Meta:
        model = AuditRecord
        fields = read_only_fields = ["id", "at", "actor", "address", "action", "project", "target", "details"]


class Me(View):
    any_scope = True

    @extend_schema(summary="Show the caller", responses=MeSerializer)
    def get(self, request: Request) -> Response:
        projects = list(allowed_projects(self.actor).values_list("slug", flat=True))
        token = {"token_id": self.actor.token_id, "scopes": self.actor.scopes and sorted(self.actor.scopes)}
        return Response({"username": self.actor.name, "operator": self.actor.is_operator, "projects": projects} | token)


class Audit(View):
    @extend_schema(summary="List changes", parameters=[AuditQuery], responses=AuditSerializer(many=True))
    def get(self, request: Request) -> Response:
        query = self.read_query(AuditQuery)
        if "project" in query:
            query["project"] = get_project(self.actor, query["project"])
        lookups = {"project": "project", "actor": "actor", "from": "at__gte", "to": "at__lt"}
        records = visible_audit(self.actor).filter(**{lookups[name]: value for name, value in query.items()})
        return self.page(records, AuditSerializer)
