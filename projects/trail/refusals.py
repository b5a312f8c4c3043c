"""Refusals go in the audit trail too, but only so many an hour, so that a flood cannot fill the disk."""

from datetime import UTC, datetime
from typing import Any

from django.db import connection, transaction
from django.utils import timezone

from projects.actor import SYSTEM, Actor
from projects.addresses import network_of
from projects.audit import signed_record
from projects.models import Project
from projects.trail.models import RefusalTally

EACH_AN_HOUR = 60
STRANGERS_AN_HOUR = 600
STRANGER = "gpuyard:anonymous"
_ALL_STRANGERS = "everyone not signed in"
_COUNT = """INSERT INTO projects_refusaltally AS tally (hour, source, count) VALUES (%s, %s, 1)
            ON CONFLICT (hour, source) DO UPDATE SET count = tally.count + 1 RETURNING count"""


def stranger(address: str | None) -> Actor:
    return Actor(name=STRANGER, address=address)


def record_refusal(
    actor: Actor, action: str, *, target: object, project: Project | None = None, **details: Any
) -> None:
    """Call it outside the transaction that the refusal rolls back."""
    if _has_room(actor):
        signed_record(actor, action, target, project.pk if project else None, details, refused=True).save()


@transaction.atomic
def summarise_refusals() -> None:
    """Once an hour is over, write how many refusals of each source were only counted."""
    for tally in RefusalTally.objects.select_for_update(skip_locked=True).filter(hour__lt=_this_hour()):
        limit = STRANGERS_AN_HOUR if tally.source == _ALL_STRANGERS else EACH_AN_HOUR
        if tally.count > limit:
            left_out = {"hour": tally.hour.isoformat(), "count": tally.count - limit}
            signed_record(SYSTEM, "refusals.left_out", tally.source, None, left_out, refused=True).save()
        tally.delete()


def _has_room(actor: Actor) -> bool:
    if actor.name != STRANGER:
        return _count(actor.name) <= EACH_AN_HOUR
    # Once the strangers' share is spent, new addresses get no tally, or they could fill that table instead.
    spent = RefusalTally.objects.filter(hour=_this_hour(), source=_ALL_STRANGERS, count__gte=STRANGERS_AN_HOUR).exists()
    if not spent and _count(network_of(actor.address)) > EACH_AN_HOUR:
        return False
    return _count(_ALL_STRANGERS) <= STRANGERS_AN_HOUR


def _count(source: str) -> int:
    with connection.cursor() as cursor:
        cursor.execute(_COUNT, [_this_hour(), source])
        return int(cursor.fetchone()[0])


def _this_hour() -> datetime:
    return timezone.now().astimezone(UTC).replace(minute=0, second=0, microsecond=0)
