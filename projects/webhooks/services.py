from collections.abc import Sequence
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from projects.access import require_manager, require_operator
from projects.actor import Actor
from projects.audit import record
from projects.crypto import encrypt
from projects.errors import Invalid, Refusal, quoted, suggest, validate
from projects.events import EVENT_TYPES, compose
from projects.models import Project, Team
from projects.webhooks.destinations import allowed_addresses, parse_url
from projects.webhooks.models import Delivery, DeliveryState, Webhook
from projects.webhooks.signing import new_secret

MAX_PER_SCOPE = 20
_OLD_SECRET_LASTS = timedelta(days=1)
EVENT_CHOICES = (*dict.fromkeys(f"{type.partition('.')[0]}.*" for type in EVENT_TYPES), *EVENT_TYPES)


class TurnedOff(Refusal):
    code = "turned_off"


@transaction.atomic
def create_webhook(
    *, actor: Actor, url: str, events: Sequence[str] = (), project: Project | None = None, team: Team | None = None
) -> tuple[Webhook, str]:
    """Also gives its secret, which is not shown again."""
    if project and team:
        raise Invalid("Give a project or a team, not both.", field="team")
    secret = new_secret()
    webhook = Webhook(project=project, team=team, ciphertext=encrypt(secret))
    _require_manager(actor, webhook)
    if Webhook.objects.filter(project=project, team=team).count() >= MAX_PER_SCOPE:
        raise Invalid(f"{project or team or 'The pool'} has {MAX_PER_SCOPE} webhooks, which is the most. Delete one.")
    webhook.url, webhook.events = _checked_url(url), _checked_events(events)
    _save(actor, "created", webhook)
    return webhook, secret


@transaction.atomic
def change_webhook(
    *,
    actor: Actor,
    webhook: Webhook,
    url: str | None = None,
    events: Sequence[str] | None = None,
    enabled: bool | None = None,
) -> Webhook:
    _lock(actor, webhook)
    if url is not None and url.strip() != webhook.url:
        webhook.url, webhook.resting_until = _checked_url(url), None
    if events is not None:
        webhook.events = _checked_events(events)
    if enabled is not None and enabled != webhook.enabled:
        webhook.enabled, webhook.disabled_because = enabled, "" if enabled else f"{actor.name} turned it off."
    _save(actor, "changed", webhook)
    return webhook


@transaction.atomic
def replace_secret(*, actor: Actor, webhook: Webhook) -> str:
    """For a day, events are signed with the old one as well, so that the receiver misses none."""
    _lock(actor, webhook)
    secret = new_secret()
    webhook.old_ciphertext, webhook.ciphertext = webhook.ciphertext, encrypt(secret)
    webhook.old_secret_until = timezone.now() + _OLD_SECRET_LASTS
    _save(actor, "secret_replaced", webhook)
    return secret


@transaction.atomic
def delete_webhook(*, actor: Actor, webhook: Webhook) -> None:
    _lock(actor, webhook)
    record(actor, "webhook.deleted", target=webhook, project=webhook.project)
    webhook.delete()


@transaction.atomic
def send_test(*, actor: Actor, webhook: Webhook) -> Delivery:
    _wake(actor, webhook)
    event_id, body = compose("webhook.test", {"webhook": webhook.pk, "sent_by": actor.name})
    record(actor, "webhook.tested", target=webhook, project=webhook.project)
    return webhook.deliveries.create(event_id=event_id, type="webhook.test", body=body)


@transaction.atomic
def resend(*, actor: Actor, webhook: Webhook, deliveries: QuerySet[Delivery]) -> int:
    """Each keeps its id, so that a receiver that has it already can drop it."""
    _wake(actor, webhook)
    count = deliveries.filter(webhook=webhook).update(state=DeliveryState.PENDING, due_at=timezone.now(), failures=0)
    record(actor, "webhook.resent", target=webhook, project=webhook.project, deliveries=count)
    return count


def _require_manager(actor: Actor, webhook: Webhook) -> None:
    if scope := webhook.project or webhook.team:
        require_manager(actor, scope)
    else:
        require_operator(actor)


def _lock(actor: Actor, webhook: Webhook) -> None:
    _require_manager(actor, webhook)
    webhook.refresh_from_db(from_queryset=Webhook.objects.select_for_update(no_key=True))


def _wake(actor: Actor, webhook: Webhook) -> None:
    _lock(actor, webhook)
    if not webhook.enabled:
        raise TurnedOff("This webhook is off. Turn it on first.")
    Webhook.objects.filter(pk=webhook.pk).update(resting_until=None)


def _save(actor: Actor, verb: str, webhook: Webhook) -> None:
    validate(webhook)
    webhook.save()
    facts = {"host": parse_url(webhook.url).host, "events": webhook.events, "enabled": webhook.enabled}
    record(actor, f"webhook.{verb}", target=webhook, project=webhook.project, **facts)


def _checked_url(url: str) -> str:
    allowed_addresses(parse_url(url.strip()))
    return url.strip()


def _checked_events(events: Sequence[str]) -> list[str]:
    chosen = list(dict.fromkeys(event.strip().lower() for event in events))
    for event in chosen:
        if event not in (*EVENT_CHOICES, "*"):
            raise Invalid(f"There is no event {quoted(event)}. {suggest(event, EVENT_CHOICES)}", field="events")
    return [] if "*" in chosen else chosen
