from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from portal.api.fields import Seconds
from projects.access import get_project, get_team, require_operator, require_user
from projects.services.records import delete_setting, save_setting
from scheduler.jobs.models import Queue
from scheduler.sharing.models import PoolPolicy
from scheduler.sharing.queries import get_queue, pool_policy, visible_queues
from scheduler.sharing.services import save_queue


class QueueSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    priority = serializers.IntegerField(required=False, help_text="Jobs of a higher priority go first.")
    service_priority = serializers.IntegerField(required=False, help_text="Added to it for inference services.")
    default_time_limit_s = Seconds(required=False)
    max_time_limit_s = Seconds(required=False, allow_null=True)
    is_default = serializers.BooleanField(required=False)
    preemptible = serializers.BooleanField(required=False, help_text="All its jobs are preemptible.")
    teams = serializers.ListField(child=serializers.CharField(), required=False, max_length=1000, write_only=True)
    projects = serializers.ListField(child=serializers.CharField(), required=False, max_length=1000, write_only=True)


class ShownQueueSerializer(QueueSerializer):
    restricted = serializers.SerializerMethodField(help_text="Only some teams and projects may use it.")
    teams = serializers.SerializerMethodField(help_text="Null, except for operators.")  # type: ignore[assignment]
    projects = serializers.SerializerMethodField(help_text="Null, except for operators.")  # type: ignore[assignment]

    def get_restricted(self, queue: Queue) -> bool:
        return bool(queue.teams.all() or queue.projects.all())

    def get_teams(self, queue: Queue) -> list[str] | None:
        return [team.slug for team in queue.teams.all()] if self.context["actor"].is_operator else None

    def get_projects(self, queue: Queue) -> list[str] | None:
        return [project.slug for project in queue.projects.all()] if self.context["actor"].is_operator else None


class PolicySerializer(serializers.ModelSerializer[PoolPolicy]):
    min_run_s = Seconds(required=False)
    reserve_after_s = Seconds(required=False)
    usage_half_life_s = Seconds(required=False)
    max_reservation_s = Seconds(required=False)

    class Meta:
        model = PoolPolicy
        fields = ["share_gpus", "preemption", "min_run_s", "reserve_after_s", "usage_half_life_s", "max_reservation_s"]


class _QueueView(View):
    def save(self, queue: Queue, *, partial: bool, status: int) -> Response:
        require_operator(self.actor)
        given = self.read(QueueSerializer, partial=partial)
        for key, find in (("teams", get_team), ("projects", get_project)):
            if key in given:
                given[key] = [find(self.actor, slug) for slug in given[key]]
        saved = get_queue(self.actor, save_queue(actor=self.actor, queue=queue, **given).name)
        return Response(ShownQueueSerializer(saved, context={"actor": self.actor}).data, status=status)


class Queues(_QueueView):
    ordering = "name"

    @extend_schema(summary="List the queues that the caller may use", responses=ShownQueueSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(visible_queues(self.actor), ShownQueueSerializer)

    @extend_schema(summary="Create a queue", request=QueueSerializer, responses={201: ShownQueueSerializer})
    def post(self, request: Request) -> Response:
        return self.save(Queue(), partial=False, status=201)


class OneQueue(_QueueView):
    @extend_schema(summary="Change a queue", request=QueueSerializer, responses=ShownQueueSerializer)
    def patch(self, request: Request, name: str) -> Response:
        return self.save(get_queue(self.actor, name), partial=True, status=200)

    @extend_schema(summary="Delete a queue that has never had a job", responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        delete_setting(actor=self.actor, item=get_queue(self.actor, name))
        return Response(status=204)


class Policy(View):
    @extend_schema(summary="Show the scheduling policy", responses=PolicySerializer)
    def get(self, request: Request) -> Response:
        require_user(self.actor)
        return Response(PolicySerializer(pool_policy()).data)

    @extend_schema(summary="Change the scheduling policy", request=PolicySerializer, responses=PolicySerializer)
    def patch(self, request: Request) -> Response:
        require_operator(self.actor)
        policy = pool_policy()
        save_setting(actor=self.actor, item=policy, changed=self.apply(PolicySerializer, policy))
        return Response(PolicySerializer(policy).data)
