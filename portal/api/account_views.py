from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from projects.access import allowed_projects


class MeSerializer(serializers.Serializer[Any]):
    username = serializers.CharField()
    operator = serializers.BooleanField()
    roles = serializers.ListField(child=serializers.CharField(), help_text="Across the platform.")
    projects = serializers.ListField(child=serializers.CharField())
    token_id = serializers.IntegerField(allow_null=True)
    scopes = serializers.ListField(child=serializers.CharField(), allow_null=True, help_text="Null is all.")


class Me(View):
    any_scope = True

    @extend_schema(summary="Show the caller", responses=MeSerializer)
    def get(self, request: Request) -> Response:
        projects = list(allowed_projects(self.actor).values_list("slug", flat=True))
        roles = self.actor.user.platform_roles if self.actor.user else []
        more = {
            "roles": roles,
            "token_id": self.actor.token_id,
            "scopes": self.actor.scopes and sorted(self.actor.scopes),
        }
        return Response({"username": self.actor.name, "operator": self.actor.is_operator, "projects": projects} | more)
