from typing import Any

from django.http import StreamingHttpResponse
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from portal.api.downloads import FILES, as_file, audited_export
from portal.api.fields import PeriodQuery
from projects.models import AuditRecord
from projects.review.people import get_scope
from projects.trail import search
from projects.trail.chain import SPAN, verify


class AuditQuery(PeriodQuery):
    actor = serializers.CharField(required=False)
    action = serializers.CharField(required=False, help_text="Its beginning, such as job. or secret.set.")
    target = serializers.CharField(required=False, help_text="Such as job:12.")
    address = serializers.IPAddressField(required=False)
    refused = serializers.BooleanField(allow_null=True, default=None, help_text="Both kinds unless given.")
    text = serializers.CharField(required=False, max_length=200, help_text="Words in any field, or in the details.")


class AuditExportQuery(AuditQuery):
    format = serializers.ChoiceField(["csv", "json"], default="csv")


class AuditSerializer(serializers.ModelSerializer[AuditRecord]):
    project = serializers.CharField(allow_null=True)

    class Meta:
        model = AuditRecord
        fields = read_only_fields = list(search.COLUMNS)


class ChainQuery(serializers.Serializer[Any]):
    start = serializers.IntegerField(min_value=1, max_value=2**62, default=1, help_text="A position in the chain.")
    head = serializers.CharField(default="", max_length=100, help_text="One noted earlier, which it must still hold.")


class AuditFindingSerializer(serializers.Serializer[Any]):
    kind = serializers.CharField(help_text="changed, removed, inserted, moved, cut_off or unknown_key")
    detail = serializers.CharField()
    position = serializers.IntegerField(allow_null=True)
    record = serializers.IntegerField(allow_null=True)


class AuditVerdictSerializer(serializers.Serializer[Any]):
    checked = serializers.IntegerField()
    findings = AuditFindingSerializer(many=True)
    head = serializers.CharField()
    next = serializers.IntegerField(allow_null=True, help_text="The `start` of the next call, until it is null.")


class Audit(View):
    @extend_schema(summary="Search the audit trail", parameters=[AuditQuery], responses=AuditSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(search.search(self.actor, self.read_query(AuditQuery)), AuditSerializer)


class AuditDownload(View):
    @extend_schema(summary="Export the audit trail", parameters=[AuditExportQuery], responses=FILES)
    def get(self, request: Request) -> StreamingHttpResponse:
        query = self.read_query(AuditExportQuery)
        scope, records = get_scope(self.actor, query.get("project")), search.search(self.actor, query)
        file = as_file("audit", query["format"], search.COLUMNS, search.rows_of(records, flat=query["format"] == "csv"))
        return audited_export(request, self.actor, "audit.exported", file, scope, query)


class AuditChain(View):
    @extend_schema(
        summary=f"Check {SPAN:,} records of the chain", parameters=[ChainQuery], responses=AuditVerdictSerializer
    )
    def get(self, request: Request) -> Response:
        return Response(AuditVerdictSerializer(verify(self.actor, **self.read_query(ChainQuery))).data)


routes = [
    path("audit", Audit.as_view()),
    path("audit/download", AuditDownload.as_view(), name="audit-download"),
    path("audit/verify", AuditChain.as_view()),
]
