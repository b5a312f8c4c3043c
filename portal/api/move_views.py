from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from projects.access import require_operator
from projects.scopes import Scope
from scheduler.clusters.models import Move, MoveState
from scheduler.clusters.queries import get_cluster, visible_moves
from scheduler.control.moving import move_job
from scheduler.jobs.queries import visible_jobs


class MoveSerializer(serializers.ModelSerializer[Move]):
    job = serializers.IntegerField(source="job_id")
    task = serializers.IntegerField(source="task.index", allow_null=True, help_text="Its index in an array.")
    state = serializers.ChoiceField(MoveState.choices)

    class Meta:
        model = Move
        fields = read_only_fields = [
            *("id", "job", "task", "source", "target", "was_running", "cause", "reason", "state", "at")
        ]


class NewMoveSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    task = serializers.IntegerField(required=False, min_value=0, max_value=2**31 - 1, help_text="An array's index.")
    reason = serializers.CharField(default="", allow_blank=True, help_text="The job's owner is told it.")


class MoveQuery(serializers.Serializer[Any]):
    cluster = serializers.CharField(required=False, help_text="Only those to or from it.")
    job = serializers.IntegerField(required=False, min_value=1, max_value=2**63 - 1)


class Moves(View):
    @extend_schema(
        summary="List jobs' moves between clusters", parameters=[MoveQuery], responses=MoveSerializer(many=True)
    )
    def get(self, request: Request) -> Response:
        query = self.read_query(MoveQuery)
        moves = visible_moves(self.actor, cluster=query.get("cluster", ""))
        return self.page(moves.filter(job=query["job"]) if "job" in query else moves, MoveSerializer)


class JobMove(View):
    scope = Scope.MANAGE

    @extend_schema(summary="Move a job to another cluster", request=NewMoveSerializer, responses={201: MoveSerializer})
    def post(self, request: Request, id: int) -> Response:
        require_operator(self.actor)
        job, asked = self.one(visible_jobs(self.actor), id), self.read(NewMoveSerializer)
        cluster = get_cluster(self.actor, asked["cluster"], field="cluster")
        move = move_job(actor=self.actor, job=job, cluster=cluster, index=asked.get("task"), reason=asked["reason"])
        return Response(MoveSerializer(move).data, status=201)
