import json
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.api.base import View
from projects.access import get_project, get_team
from projects.webhooks import services
from projects.webhooks.models import Delivery, DeliveryState, Webhook
from projects.webhooks.queries import get_delivery, get_webhook, managed_webhooks


class WebhookChangeSerializer(serializers.Serializer[Any]):
    url = serializers.CharField(max_length=2000)
    events = serializers.ListField(
        child=serializers.CharField(), required=False, max_length=100, help_text="Such as job.failed or budget.*."
    )
    enabled = serializers.BooleanField(required=False)


class NewWebhookSerializer(WebhookChangeSerializer):
    enabled = None  # type: ignore[assignment]
    project = serializers.CharField(required=False)
    team = serializers.CharField(required=False, help_text="With neither, it hears the whole pool.")


class WebhookSerializer(serializers.ModelSerializer[Webhook]):
    project = serializers.CharField(source="project.slug", allow_null=True)
    team = serializers.CharField(source="team.slug", allow_null=True)
    events = serializers.ListField(child=serializers.CharField(), help_text="Empty is all.")

    class Meta:
        model = Webhook
        fields = read_only_fields = ["id", "url", "project", "team", "events", "enabled", "disabled_because"]


class WebhookWithSecretSerializer(WebhookSerializer):
    secret = serializers.SerializerMethodField(help_text="Shown only this once.")

    class Meta(WebhookSerializer.Meta):
        fields = [*WebhookSerializer.Meta.fields, "secret"]

    def get_secret(self, webhook: Webhook) -> str:
        return self.context["secret"]


class TrySerializer(serializers.Serializer[Any]):
    at = serializers.DateTimeField()
    status = serializers.IntegerField(allow_null=True)
    error = serializers.CharField()


class DeliverySerializer(serializers.ModelSerializer[Delivery]):
    tries = TrySerializer(many=True)
    event = serializers.SerializerMethodField()

    class Meta:
        model = Delivery
        fields = read_only_fields = ["id", "event_id", "type", "state", "created_at", "due_at", "tries", "event"]

    def get_event(self, delivery: Delivery) -> dict[str, Any]:
        return json.loads(delivery.body)


class DeliveryQuery(serializers.Serializer[Any]):
    state = serializers.ChoiceField(DeliveryState.choices, required=False)


class Webhooks(View):
    @extend_schema(summary="List the webhooks that the caller manages", responses=WebhookSerializer(many=True))
    def get(self, request: Request) -> Response:
        return self.page(managed_webhooks(self.actor), WebhookSerializer)

    @extend_schema(summary="Add a webhook", request=NewWebhookSerializer, responses={201: WebhookWithSecretSerializer})
    def post(self, request: Request) -> Response:
        given = self.read(NewWebhookSerializer)
        for key, find in (("project", get_project), ("team", get_team)):
            if key in given:
                given[key] = find(self.actor, given[key])
        webhook, secret = services.create_webhook(actor=self.actor, **given)
        return Response(WebhookWithSecretSerializer(webhook, context={"secret": secret}).data, status=201)


class OneWebhook(View):
    @extend_schema(summary="Show a webhook", responses=WebhookSerializer)
    def get(self, request: Request, id: int) -> Response:
        return Response(WebhookSerializer(get_webhook(self.actor, id)).data)

    @extend_schema(summary="Change a webhook", request=WebhookChangeSerializer, responses=WebhookSerializer)
    def patch(self, request: Request, id: int) -> Response:
        webhook = get_webhook(self.actor, id)
        services.change_webhook(actor=self.actor, webhook=webhook, **self.read(WebhookChangeSerializer, partial=True))
        return Response(WebhookSerializer(webhook).data)

    @extend_schema(summary="Delete a webhook and its log", responses={204: None})
    def delete(self, request: Request, id: int) -> Response:
        services.delete_webhook(actor=self.actor, webhook=get_webhook(self.actor, id))
        return Response(status=204)


class WebhookSecret(View):
    @extend_schema(summary="Replace a webhook's secret", request=None, responses=WebhookWithSecretSerializer)
    def post(self, request: Request, id: int) -> Response:
        webhook = get_webhook(self.actor, id)
        secret = services.replace_secret(actor=self.actor, webhook=webhook)
        return Response(WebhookWithSecretSerializer(webhook, context={"secret": secret}).data)


class WebhookTest(View):
    @extend_schema(summary="Send a test event", request=None, responses={201: DeliverySerializer})
    def post(self, request: Request, id: int) -> Response:
        delivery = services.send_test(actor=self.actor, webhook=get_webhook(self.actor, id))
        return Response(DeliverySerializer(delivery).data, status=201)


class Deliveries(View):
    @extend_schema(
        summary="List a webhook's deliveries", parameters=[DeliveryQuery], responses=DeliverySerializer(many=True)
    )
    def get(self, request: Request, id: int) -> Response:
        deliveries = get_webhook(self.actor, id).deliveries.filter(**self.read_query(DeliveryQuery))
        return self.page(deliveries, DeliverySerializer)


class DeliveryResend(View):
    @extend_schema(summary="Send an event again", request=None, responses=DeliverySerializer)
    def post(self, request: Request, id: int, delivery_id: int) -> Response:
        webhook = get_webhook(self.actor, id)
        chosen = webhook.deliveries.filter(pk=get_delivery(webhook, delivery_id).pk)
        services.resend(actor=self.actor, webhook=webhook, deliveries=chosen)
        return Response(DeliverySerializer(chosen.get()).data)
