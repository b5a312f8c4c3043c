from typing import Any

from django.conf import settings
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from marketplace.advice.efficiency import efficiency_of
from marketplace.advice.failures import explain_failure
from portal.api.base import View
from portal.api.fields import Money
from scheduler.jobs.queries import get_job

_A_CHANGE = "Keys to merge into the job file. Null removes one."


class EvidenceSerializer(serializers.Serializer[Any]):
    text = serializers.CharField()
    seq = serializers.IntegerField(allow_null=True, help_text="Its line in the log, if it is one.")
    rank = serializers.IntegerField(allow_null=True)


class ExplanationSerializer(serializers.Serializer[Any]):
    cause = serializers.CharField(help_text="A stable code.")
    title = serializers.CharField()
    explanation = serializers.CharField()
    next_step = serializers.CharField()
    evidence = EvidenceSerializer()
    fix = serializers.CharField(allow_blank=True, help_text="What `change` asks for, in words.")
    change = serializers.DictField(help_text=_A_CHANGE)
    attempt = serializers.IntegerField(allow_null=True)
    task = serializers.IntegerField(allow_null=True)


class JobFailureSerializer(serializers.Serializer[Any]):
    failure = ExplanationSerializer(allow_null=True)


class ResourceUseSerializer(serializers.Serializer[Any]):
    resource = serializers.CharField(help_text="gpu, gpu_memory, cpu, memory or time.")
    unit = serializers.CharField()
    asked = serializers.FloatField(allow_null=True)
    mean = serializers.FloatField(allow_null=True)
    peak = serializers.FloatField(allow_null=True)
    measured = serializers.FloatField(help_text="The share of the run that has readings, from 0 to 1.")


class AdviceSerializer(serializers.Serializer[Any]):
    resource = serializers.CharField()
    text = serializers.CharField()
    change = serializers.DictField(help_text=_A_CHANGE)
    saving = Money(allow_null=True, help_text="Null where it saves waiting, not money.")


class EfficiencySerializer(serializers.Serializer[Any]):
    final = serializers.BooleanField()
    cost = Money()
    currency = serializers.SerializerMethodField()
    uses = ResourceUseSerializer(many=True)
    advice = AdviceSerializer(many=True)
    saving = Money()
    change = serializers.DictField(help_text="All the advice at once.")
    notes = serializers.ListField(child=serializers.CharField())

    def get_currency(self, _: object) -> str:
        return settings.GPUYARD_CURRENCY


class JobFailure(View):
    @extend_schema(summary="Explain why a job failed", responses=JobFailureSerializer)
    def get(self, request: Request, id: int) -> Response:
        return Response(JobFailureSerializer({"failure": explain_failure(get_job(self.actor, id))}).data)


class JobEfficiency(View):
    @extend_schema(summary="Compare what a job asked for with what it used", responses=EfficiencySerializer)
    def get(self, request: Request, id: int) -> Response:
        return Response(EfficiencySerializer(efficiency_of(get_job(self.actor, id))).data)
