from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from projects.access import get_managed_project, get_project, require_auditor, require_operator
from scheduler.isolation.entries import MAX_ENTRIES
from scheduler.isolation.models import Egress, EgressPolicy
from scheduler.isolation.queries import egress_policy, isolation
from scheduler.isolation.services import change_isolation, set_egress_policy

_DESTINATIONS = "Such as pypi.org:443, 10.2.0.7 or 10.2.0.0/16:9000-9010."


def _entries(help_text: str, **options: Any) -> serializers.ListField:
    entry = serializers.CharField(allow_blank=True)
    return serializers.ListField(child=entry, max_length=MAX_ENTRIES, help_text=help_text, **options)


class EgressPolicySerializer(serializers.Serializer[Any]):
    mode = serializers.ChoiceField(Egress.choices)
    allow = _entries(f"With the mode allow-list. {_DESTINATIONS}", required=False)
    floor_mode = serializers.ChoiceField(Egress.choices, read_only=True, help_text="The pool's, which holds as well.")
    floor_allow = _entries("With the floor_mode allow-list.", read_only=True)


class IsolationSerializer(serializers.Serializer[Any]):
    floor_mode = serializers.ChoiceField(Egress.choices, help_text="No project reaches more than this.")
    floor_allow = _entries(f"With the floor_mode allow-list. {_DESTINATIONS}")
    opened = _entries("Exceptions from what is closed. localhost is each job's own host.")
    closed = _entries("Besides the pool's hosts and link-local addresses.")
    registries = _entries("The only ones that images may be from, such as nvcr.io/nvidia. Empty allows all.")


class ProjectEgress(View):
    @extend_schema(summary="Show what a project's jobs may connect to", responses=EgressPolicySerializer)
    def get(self, request: Request, slug: str) -> Response:
        return _shown(egress_policy(get_project(self.actor, slug)))

    @extend_schema(
        summary="Set a project's egress policy", request=EgressPolicySerializer, responses=EgressPolicySerializer
    )
    def put(self, request: Request, slug: str) -> Response:
        project = get_managed_project(self.actor, slug)
        return _shown(set_egress_policy(actor=self.actor, project=project, **self.read(EgressPolicySerializer)))


class PoolIsolation(View):
    @extend_schema(summary="Show the pool's network rules and registries", responses=IsolationSerializer)
    def get(self, request: Request) -> Response:
        require_auditor(self.actor)
        return Response(IsolationSerializer(isolation()).data)

    @extend_schema(
        summary="Change the pool's network rules and registries",
        request=IsolationSerializer,
        responses=IsolationSerializer,
    )
    def patch(self, request: Request) -> Response:
        require_operator(self.actor)
        changed = change_isolation(actor=self.actor, **self.read(IsolationSerializer, partial=True))
        return Response(IsolationSerializer(changed).data)


def _shown(policy: EgressPolicy) -> Response:
    pool = isolation()
    shown = {"mode": policy.mode, "allow": policy.allow, "floor_mode": pool.floor_mode, "floor_allow": pool.floor_allow}
    return Response(EgressPolicySerializer(shown).data)
