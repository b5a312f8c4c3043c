from django.db.models import Q, QuerySet

from projects.access import Right, allowed_projects, managed_teams
from projects.actor import Actor
from projects.errors import NotFound
from projects.webhooks.models import Delivery, Webhook


def managed_webhooks(actor: Actor) -> QuerySet[Webhook]:
    """Only managers see one, as its address is often a secret."""
    webhooks = Webhook.objects.select_related("project", "team").order_by("-id")
    if actor.is_operator:
        return webhooks
    return webhooks.filter(Q(project__in=allowed_projects(actor, Right.MANAGE)) | Q(team__in=managed_teams(actor)))


def get_webhook(actor: Actor, webhook_id: int) -> Webhook:
    if webhook := managed_webhooks(actor).filter(pk=webhook_id).first():
        return webhook
    raise NotFound(f"There is no webhook {webhook_id} that you manage.")


def get_delivery(webhook: Webhook, delivery_id: int) -> Delivery:
    if delivery := webhook.deliveries.filter(pk=delivery_id).first():
        return delivery
    raise NotFound(f"Webhook {webhook.pk} has no delivery {delivery_id}. Deliveries are kept for 30 days.")
