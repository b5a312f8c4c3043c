"""Goes through what has expired, in batches that each have a short transaction of their own."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db import transaction
from django.utils import timezone

from marketplace.quoting.models import KeptQuote
from portal.retention.rules import RULES, Item, Rule
from projects.actor import SYSTEM
from projects.audit import signed_record
from scheduler.jobs.expiry import Part

log = logging.getLogger(__name__)

BATCH = 200
ROWS_PER_BATCH = 2_000  # One job with more is a batch by itself.


class Batch(NamedTuple):
    part: Part
    items: list[Item]
    spared: int = 0  # old enough, and still needed


@dataclass(slots=True)
class Tally:
    """`counts` and `sizes` are by project id."""

    counts: Counter[int] = field(default_factory=Counter)
    sizes: Counter[int] = field(default_factory=Counter)
    spared: int = 0

    def add(self, batch: Batch) -> None:
        self.spared += batch.spared
        for item in batch.items:
            self.counts[item.project_id] += 1
            self.sizes[item.project_id] += item.size


def sweep(periods: Mapping[Part, int], *, delete: bool) -> Iterator[Batch]:
    """Yields between transactions. Any number of sweeps may run at once, and one may be cut short anywhere."""
    now = timezone.now()
    for part, days in periods.items():
        rule, cutoff = RULES[part], now - timedelta(days=days)
        for ids in _pages(rule, cutoff):
            needed = rule.needed(ids, cutoff)
            yield Batch(part, [], spared=len(needed))
            for items in _light_batches(rule, set(ids) - needed):
                yield Batch(part, _delete(part, items, cutoff, days) if delete else items)
        if delete and part == Part.JOB:
            yield from _forget_quotes(cutoff)


def _pages(rule: Rule, cutoff: datetime) -> Iterator[list[Any]]:
    rest = old = rule.old(cutoff).order_by("pk").values_list("pk", flat=True)
    while ids := list(rest[:BATCH]):
        yield ids
        rest = old.filter(pk__gt=ids[-1])


def _light_batches(rule: Rule, ids: Collection[Any]) -> Iterator[list[Item]]:
    items: list[Item] = []
    rows = 0
    for item in sorted(map(Item._make, rule.weigh(ids))):
        if items and rows + item.rows > ROWS_PER_BATCH:
            yield items
            items, rows = [], 0
        items.append(item)
        rows += item.rows
    if items:
        yield items


@transaction.atomic
def _delete(part: Part, items: list[Item], cutoff: datetime, days: int) -> list[Item]:
    rule = RULES[part]
    old = rule.old(cutoff).filter(pk__in=[item.id for item in items]).values_list("pk", flat=True)
    # Whoever archives a log holds it, and then needs its job's key. A stronger lock here would deadlock with that.
    locked = list(old.select_for_update(skip_locked=True, no_key=True))
    # Asked again under the lock, as a job may have come to need one, or another sweep have taken it.
    ids = set(old.filter(pk__in=locked)) - rule.needed(locked, cutoff)
    if ids:
        rule.delete(ids)
    by_project: dict[int, list[Item]] = defaultdict(list)
    for item in items:
        if item.id in ids:
            by_project[item.project_id].append(item)
    for project_id, own in by_project.items():
        details = {"count": len(own), "bytes": sum(item.size for item in own), "kept_days": days}
        if part != Part.UPLOAD:
            details |= {"first_job": own[0].id, "last_job": own[-1].id}
        signed_record(SYSTEM, "retention.deleted", part, project_id, details).save()
    return [item for own in by_project.values() for item in own]


def _forget_quotes(cutoff: datetime) -> Iterator[Batch]:
    """Those of deleted jobs, and those of the same age that nobody ordered."""
    unused = KeptQuote.objects.filter(made_at__lt=cutoff, outcomes=None).values_list("pk", flat=True)
    while ids := list(unused[:ROWS_PER_BATCH]):
        KeptQuote.objects.filter(pk__in=ids).only("id").delete()
        yield Batch(Part.JOB, [])
