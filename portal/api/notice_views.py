from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from projects.access import require_user
from projects.notices.models import Notice


class NoticeSerializer(serializers.ModelSerializer[Notice]):
    class Meta:
        model = Notice
        fields = read_only_fields = ["id", "title", "body", "link", "created_at", "read_at"]


class Notices(View):
    @extend_schema(summary="List the caller's notices", responses=NoticeSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(require_user(self.actor).notices.all(), NoticeSerializer)
