from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from portal.api.fields import Seconds
from projects.access import require_operator, require_user
from scheduler.alerts.kinds import Kind
from scheduler.alerts.models import Alert
from scheduler.alerts.queries import alert_rules, get_alert, visible_alerts
from scheduler.alerts.services import acknowledge, change_rule, silence


class AlertQuery(serializers.Serializer[Any]):
    state = serializers.ChoiceField(["firing", "resolved"], required=False)
    kind = serializers.ChoiceField(Kind.choices, required=False)


class AlertSerializer(serializers.ModelSerializer[Alert]):
    kind = serializers.CharField()
    severity = serializers.CharField(help_text="critical or warning.")
    state = serializers.CharField(help_text="firing or resolved.")
    advice = serializers.CharField()
    project = serializers.CharField(source="project.slug", allow_null=True)
    team = serializers.CharField(source="team.slug", allow_null=True)
    silenced = serializers.BooleanField(source="is_silenced")

    class Meta:
        model = Alert
        fields = [
            *("id", "kind", "subject", "severity", "state", "title", "detail", "advice", "link", "project", "team"),
            *("fired_at", "resolved_at", "acknowledged_at", "acknowledged_by", "silenced", "silenced_until"),
        ]


class SilenceSerializer(serializers.Serializer[Any]):
    for_s = Seconds(help_text="At most 30 days. Zero ends the silence.")


class AlertRuleChangeSerializer(serializers.Serializer[Any]):
    enabled = serializers.BooleanField(required=False)
    threshold = serializers.FloatField(required=False, allow_null=True)
    for_s = Seconds(required=False, help_text="It fires once the condition has held so long.")
    clear_s = Seconds(required=False, help_text="It resolves once the condition has been gone so long.")


class AlertRuleSerializer(AlertRuleChangeSerializer):
    kind = serializers.CharField()
    severity = serializers.CharField(source="nature.severity")
    condition = serializers.CharField(source="nature.condition")
    unit = serializers.CharField(source="nature.unit", help_text="The threshold's.")


class Alerts(View):
    @extend_schema(summary="List alerts, newest first", parameters=[AlertQuery], responses=AlertSerializer(many=True))
    def get(self, request: Request) -> Response:
        alerts, query = visible_alerts(self.actor), self.read_query(AlertQuery)
        if "state" in query:
            alerts = alerts.filter(resolved_at__isnull=query["state"] == "firing")
        return self.page(alerts.filter(kind=query["kind"]) if "kind" in query else alerts, AlertSerializer)


class OneAlert(View):
    @extend_schema(summary="Get an alert", responses=AlertSerializer)
    def get(self, request: Request, id: int) -> Response:
        return Response(AlertSerializer(get_alert(self.actor, id)).data)


class AlertAcknowledgement(View):
    @extend_schema(summary="Say that an alert is in hand", request=None, responses=AlertSerializer)
    def post(self, request: Request, id: int) -> Response:
        acknowledge(actor=self.actor, alerts=[get_alert(self.actor, id)])
        return Response(AlertSerializer(get_alert(self.actor, id)).data)


class AlertSilence(View):
    @extend_schema(summary="Send no news of an alert's subject", request=SilenceSerializer, responses=AlertSerializer)
    def post(self, request: Request, id: int) -> Response:
        silence(actor=self.actor, alerts=[get_alert(self.actor, id)], **self.read(SilenceSerializer))
        return Response(AlertSerializer(get_alert(self.actor, id)).data)


class AlertRules(View):
    @extend_schema(summary="List the terms of each kind of alert", responses=AlertRuleSerializer(many=True))
    def get(self, request: Request) -> Response:
        require_user(self.actor)
        return Response({"results": AlertRuleSerializer(alert_rules().values(), many=True).data, "next": None})


class OneAlertRule(View):
    @extend_schema(summary="Change a kind's terms", request=AlertRuleChangeSerializer, responses=AlertRuleSerializer)
    def patch(self, request: Request, kind: str) -> Response:
        require_operator(self.actor)
        rule = change_rule(actor=self.actor, kind=kind, **self.read(AlertRuleChangeSerializer, partial=True))
        return Response(AlertRuleSerializer(rule).data)
