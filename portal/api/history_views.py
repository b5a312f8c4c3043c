from dataclasses import asdict
from datetime import timedelta
from functools import partial
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from portal.api.fields import Moment, PeriodQuery
from projects.access import require_user
from scheduler.inventory.queries import nodes_named
from scheduler.jobs.models import Member
from scheduler.jobs.queries import get_job
from scheduler.telemetry.series import POINTS, member_series, node_series
from scheduler.telemetry.summaries import summaries_of

_MOST_MEMBERS = 32
Number = partial(serializers.IntegerField, required=False, min_value=0, max_value=2**31 - 1)


def _values(help_text: str | None = None) -> serializers.ListField:
    return serializers.ListField(child=serializers.FloatField(allow_null=True), help_text=help_text)


class HistoryQuery(PeriodQuery):
    project = None  # type: ignore[assignment]
    to = Moment(required=False)
    points = serializers.IntegerField(min_value=3, max_value=1000, default=POINTS, help_text="At most so many times.")


class MemberQuery(serializers.Serializer[Any]):
    attempt = Number()
    task = Number()
    rank = Number()


class JobHistoryQuery(HistoryQuery, MemberQuery):
    pass


class _Gpu(serializers.Serializer[Any]):
    uuid = serializers.CharField()
    index = serializers.IntegerField()
    model = serializers.CharField()
    memory_mib = serializers.IntegerField(allow_null=True)


class _Place(serializers.Serializer[Any]):
    task = serializers.IntegerField(allow_null=True)
    attempt = serializers.IntegerField()
    rank = serializers.IntegerField()
    node = serializers.CharField()


class _Axis(serializers.Serializer[Any]):
    simulated = serializers.BooleanField()
    step_s = serializers.IntegerField()
    times = serializers.ListField(child=serializers.DateTimeField(), help_text="Each starts a step.")


class GpuSeriesSerializer(_Gpu):
    utilisation = _values("From 0 to 1.")
    memory_used_mib = _values()
    temperature_c = _values()
    power_w = _values()


class MemberSeriesSerializer(_Place):
    cpus = _values()
    memory_used_mib = _values()
    gpus = GpuSeriesSerializer(many=True)


class JobHistorySerializer(_Axis):
    members = MemberSeriesSerializer(many=True)
    members_left_out = serializers.IntegerField(help_text=f"Beyond the newest {_MOST_MEMBERS}. Narrow the query.")


class NodeHistorySerializer(_Axis):
    cpu_load = _values("From 0 to 1.")
    memory_used_mib = _values()
    gpus = GpuSeriesSerializer(many=True)


class StatSerializer(serializers.Serializer[Any]):
    mean = serializers.FloatField(allow_null=True)
    peak = serializers.FloatField(allow_null=True)
    measured_s = serializers.IntegerField()


class GpuSummarySerializer(_Gpu):
    utilisation = StatSerializer()
    memory_used_mib = StatSerializer()
    temperature_c = StatSerializer()
    power_w = StatSerializer()


class MemberSummarySerializer(_Place):
    cpus = StatSerializer(source="cpu", allow_null=True)
    memory_used_mib = StatSerializer(allow_null=True)
    gpus = GpuSummarySerializer(many=True)


class JobHistory(View):
    @extend_schema(
        summary="Get a job's readings over time", parameters=[JobHistoryQuery], responses=JobHistorySerializer
    )
    def get(self, request: Request, id: int) -> Response:
        job, query = get_job(self.actor, id), self.read_query(JobHistoryQuery)
        chosen = _members(job.pk, query)
        members = list(chosen.order_by("-attempt_id", "rank")[:_MOST_MEMBERS])
        history = member_series(members, query.get("from"), query.get("to"), query["points"])
        tracks = [
            _place(member) | {"cpus": track.cpu, "memory_used_mib": track.memory_used_mib, "gpus": track.gpus}
            for member, track in zip(members, history.tracks, strict=True)
        ]
        axis = {"simulated": job.simulated, "step_s": history.step_s, "times": history.times}
        left_out = chosen.count() - len(members)
        return Response(JobHistorySerializer(axis | {"members": tracks, "members_left_out": left_out}).data)


class JobSummaries(View):
    ordering = "id"

    @extend_schema(
        summary="Get the means and peaks of a job's ranks",
        parameters=[MemberQuery],
        responses=MemberSummarySerializer(many=True),
    )
    def get(self, request: Request, id: int) -> Response:
        members = self.paginate_queryset(_members(get_job(self.actor, id).pk, self.read_query(MemberQuery))) or []
        known = summaries_of(members)
        rows = [_place(it) | (asdict(known[it.pk]) if it.pk in known else {"gpus": []}) for it in members]
        return self.get_paginated_response(MemberSummarySerializer(rows, many=True).data)


class NodeHistory(View):
    @extend_schema(
        summary="Get a node's readings over time", parameters=[HistoryQuery], responses=NodeHistorySerializer
    )
    def get(self, request: Request, name: str) -> Response:
        require_user(self.actor)
        (node,), query = nodes_named([name]), self.read_query(HistoryQuery)
        until = query.get("to") or timezone.now()
        history = node_series(node, query.get("from") or until - timedelta(hours=1), until, query["points"])
        (track,) = history.tracks
        axis = {"simulated": node.simulated, "step_s": history.step_s, "times": history.times}
        series = {"cpu_load": track.cpu, "memory_used_mib": track.memory_used_mib, "gpus": track.gpus}
        return Response(NodeHistorySerializer(axis | series).data)


def _members(job_id: int, query: dict[str, Any]) -> QuerySet[Member]:
    lookups = {"attempt": "attempt__number", "task": "attempt__task__index", "rank": "rank"}
    members = Member.objects.filter(
        attempt__job=job_id, **{path: query[key] for key, path in lookups.items() if key in query}
    )
    return members.select_related("attempt__task", "node").defer(
        "unfinished_lines", "attempt__failure", "node__telemetry"
    )


def _place(member: Member) -> dict[str, Any]:
    attempt = member.attempt
    return {"task": attempt.task.index, "attempt": attempt.number, "rank": member.rank, "node": member.node.name}
