"""Reading the audit trail."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from django.db.models import Q, QuerySet

from projects.access import Right, allowed_projects, get_project, managed_teams, nameable_projects
from projects.actor import Actor
from projects.trail.models import AuditRecord

COLUMNS = ("id", "at", "actor", "address", "token_id", "action", "refused", "project", "target", "details", "position")
_LOOKUPS = {
    "actor": "actor",
    "action": "action__startswith",
    "target": "target",
    "address": "address",
    "refused": "refused",
    "from": "at__gte",
    "to": "at__lt",
}
_BATCH = 2_000


def search(actor: Actor, query: Mapping[str, Any]) -> QuerySet[AuditRecord]:
    """Newest first. The keys are `project`, `text` and those of _LOOKUPS."""
    records = AuditRecord.objects.select_related("project").order_by("-id")
    if not actor.audits:
        own = Q(project__in=list(allowed_projects(actor, Right.MANAGE).values_list("id", flat=True)))
        if teams := list(managed_teams(actor).values_list("slug", flat=True)):
            own |= Q(project=None, action__startswith="role.", details__team__in=teams)
        records = records.filter(own)
    if slug := query.get("project"):
        records = records.filter(project=get_project(actor, slug, nameable_projects))
    for word in query.get("text", "").split()[:5]:
        fields = ("actor", "action", "target", "details")
        records = records.filter(Q(*((f"{name}__icontains", word) for name in fields), _connector=Q.OR))
    given = {name: query[name] for name in _LOOKUPS if query.get(name) not in (None, "")}
    return records.filter(**{_LOOKUPS[name]: value for name, value in given.items()})


def rows_of(records: QuerySet[AuditRecord], *, flat: bool) -> Iterator[dict[str, Any]]:
    """Oldest first, a batch at a time, up to the record that is the newest as it starts."""
    after, last = 0, AuditRecord.objects.order_by("-id").values_list("id", flat=True).first() or 0
    while batch := list(records.filter(id__gt=after, id__lte=last).order_by("id")[:_BATCH]):
        for record in batch:
            details = json.dumps(record.details, ensure_ascii=False) if flat else record.details
            row = {name: getattr(record, name) for name in COLUMNS}
            yield row | {"project": record.project and record.project.slug, "details": details}
        after = batch[-1].pk
