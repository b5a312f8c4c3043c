"""Sends what is due. A delivery is leased and not locked, so no transaction waits for a receiver."""

import random
from datetime import datetime, timedelta

from cryptography.fernet import InvalidToken
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from projects.actor import SYSTEM
from projects.audit import record
from projects.crypto import decrypt
from projects.errors import Invalid
from projects.notices.audience import managers_of, operators
from projects.notices.services import notify
from projects.webhooks.destinations import allowed_addresses, parse_url
from projects.webhooks.models import Delivery, DeliveryState, Webhook
from projects.webhooks.posting import Outcome, post
from projects.webhooks.signing import signed_headers

# Between the ten tries: about 76 hours in all.
_DELAYS_S = (5, 60, 300, 1_800, 7_200, 18_000, 36_000, 86_400, 122_400)
_LEASE = timedelta(minutes=2)
_REST_S = 5
_SLOW_DOWN_S = 60
_LONGEST_REST_S = 3_600
_KEPT_FOR = timedelta(days=30)
_TRIES_KEPT = 30
# Senders are few, so slow receivers must not keep them from the other webhooks and from mail.
_TURN = timedelta(seconds=10)


def webhooks_with_work() -> list[int]:
    return list(_due(timezone.now()).values_list("webhook", flat=True).distinct())


def send_due(webhook_id: int) -> None:
    """One webhook's turn, oldest first."""
    end = timezone.now() + _TURN
    while timezone.now() < end and (delivery := _lease(webhook_id)):
        _record(delivery, _send(delivery))


def forget_old_deliveries() -> None:
    Delivery.objects.filter(created_at__lt=timezone.now() - _KEPT_FOR).delete()


def _due(now: datetime) -> QuerySet[Delivery]:
    awake = Q(webhook__resting_until=None) | Q(webhook__resting_until__lte=now)
    return Delivery.objects.filter(awake, state=DeliveryState.PENDING, due_at__lte=now, webhook__enabled=True)


@transaction.atomic
def _lease(webhook_id: int) -> Delivery | None:
    now = timezone.now()
    free = _due(now).filter(webhook=webhook_id).select_for_update(skip_locked=True, of=["self"])
    if delivery := free.select_related("webhook").order_by("due_at", "id").first():
        Delivery.objects.filter(pk=delivery.pk).update(due_at=now + _LEASE)
    return delivery


def _send(delivery: Delivery) -> Outcome:
    webhook = delivery.webhook
    try:
        target = parse_url(webhook.url)
        addresses = allowed_addresses(target)
        in_overlap = webhook.old_secret_until and timezone.now() < webhook.old_secret_until
        secrets = [decrypt(it) for it in [webhook.ciphertext, *([webhook.old_ciphertext] if in_overlap else [])]]
    except Invalid as refusal:
        return Outcome(error=refusal.errors[0][1])
    except InvalidToken:
        return Outcome(error="The server no longer has the key to its secret. Replace the secret.")
    headers = signed_headers(secrets, delivery.event_id, delivery.body)
    return post(target, addresses, headers, delivery.body.encode())


@transaction.atomic
def _record(delivery: Delivery, outcome: Outcome) -> None:
    now = timezone.now()
    if not (webhook := Webhook.objects.select_for_update(no_key=True).filter(pk=delivery.webhook_id).first()):
        return
    tries = [*delivery.tries, {"at": now.isoformat(), "status": outcome.status, "error": outcome.error}]
    state, due_at, failures = DeliveryState.DELIVERED, None, delivery.failures
    if not outcome.succeeded:
        state, failures = DeliveryState.FAILED, failures + 1
        if outcome.status == 410:
            _disable(webhook, "Its receiver answered 410 Gone.")
        elif failures <= len(_DELAYS_S):
            state = DeliveryState.PENDING
            due_at = now + timedelta(seconds=_DELAYS_S[failures - 1] * random.uniform(0.9, 1.1))
            if rest_s := _rest_s(outcome):
                Webhook.objects.filter(pk=webhook.pk).update(resting_until=now + timedelta(seconds=rest_s))
        else:
            _tell(webhook, "is failing", "An event was given up after ten tries.", key=f"{webhook}:{now.date()}")
    Delivery.objects.filter(pk=delivery.pk).update(
        state=state, due_at=due_at, failures=failures, tries=tries[-_TRIES_KEPT:]
    )


def _rest_s(outcome: Outcome) -> float:
    """A receiver that is down or busy is spared its other events too. One that dislikes this event is not."""
    if outcome.status in (429, 502, 504):
        return min(outcome.retry_after_s or _SLOW_DOWN_S, _LONGEST_REST_S)
    if outcome.status in (None, 503):
        return min(outcome.retry_after_s or _REST_S, _LONGEST_REST_S)
    return 0


def _disable(webhook: Webhook, because: str) -> None:
    Webhook.objects.filter(pk=webhook.pk).update(enabled=False, disabled_because=because)
    record(SYSTEM, "webhook.disabled", target=webhook, project=webhook.project, because=because)
    _tell(webhook, "was turned off", because)


def _tell(webhook: Webhook, what: str, why: str, key: str = "") -> None:
    scope = webhook.project or webhook.team
    title = f"A webhook of {scope or 'the pool'} {what}"
    notify(managers_of(scope) if scope else operators(), title, why, f"/webhooks/{webhook.pk}/", key=key)
