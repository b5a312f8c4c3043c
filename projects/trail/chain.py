"""Links audit records into a chain, and checks it.

Writers take no lock: a chore links what they have committed, a few seconds later. It keeps the last link in file
storage, outside the database, so that records cut from the end are missed too.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from django.db import connection, transaction
from django.db.models import Exists, OuterRef, QuerySet

from projects.access import require_auditor
from projects.actor import Actor
from projects.errors import Invalid
from projects.trail import signing
from projects.trail.heads import keep_head, kept_head, position_of
from projects.trail.models import AuditRecord

SPAN = 2_500  # records checked in one call
_LINKED_AT_ONCE = 10_000
MAX_FINDINGS = 100
_LINK = """UPDATE projects_auditrecord AS record SET position = new.position, link = new.link
           FROM unnest(%s::bigint[], %s::bigint[], %s::text[]) AS new (id, position, link) WHERE record.id = new.id"""


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str  # changed, removed, inserted, moved, cut_off or unknown_key
    detail: str
    position: int | None = None
    record: int | None = None


@dataclass(slots=True)
class Verdict:
    checked: int = 0
    findings: list[Finding] = field(default_factory=list)
    head: str = ""  # the last link that was checked
    next: int | None = None  # the position to go on from, if there is more


def link_new_records() -> int:
    """Gives how many it has linked."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_xact_lock(hashtext('audit chain'))")
        new = list(
            AuditRecord.objects.filter(position=None).order_by("id").values_list("id", "signature")[:_LINKED_AT_ONCE]
        )
        if not new:
            return 0
        # Going on from the kept head leaves a gap where the end was cut off, which no later record can hide.
        position, link = max(_last_link(), (position_of(kept := kept_head()), kept))
        positions, links = range(position + 1, position + len(new) + 1), []
        for position, (record_id, signature) in zip(positions, new, strict=True):
            links.append(link := signing.link(position, link, record_id, signature))
        cursor.execute(_LINK, [[record_id for record_id, _ in new], list(positions), links])
    keep_head(link)
    return len(new)


def last_position() -> int:
    return _last_link()[0]


def verify(actor: Actor, *, start: int = 1, head: str = "") -> Verdict:
    """Checks one span from that position. `head` is one that was noted earlier, which the chain must still hold."""
    require_auditor(actor)
    if head and not position_of(head):
        raise Invalid("This is not a head as a check prints it.", field="head")
    heads = [it for it in (kept_head(), head) if it]  # Read first, as the chain may grow meanwhile.
    records = list(_with_twins().filter(position__gte=start).order_by("position")[:SPAN])
    verdict = Verdict(checked=len(records), head=records[-1].link if records else "")
    before = AuditRecord.objects.filter(position=start - 1).values_list("link", flat=True).first() if start > 1 else ""
    expected = start
    for record in records:
        assert record.position is not None
        if record.position > expected:
            verdict.findings.append(Finding("removed", f"{_span(expected, record.position - 1)} missing.", expected))
            before = None
        verdict.findings += _faults(record, before)
        before, expected = record.link, record.position + 1
    for record in AuditRecord.objects.filter(position__lt=1)[:MAX_FINDINGS] if start == 1 else ():
        verdict.findings.append(Finding("inserted", f"Record {record.pk} stands before the chain.", None, record.pk))
    if len(records) == SPAN:
        verdict.next = expected
    else:
        for record in _with_twins().filter(position=None).order_by("id")[:SPAN]:
            verdict.checked += 1
            verdict.findings += _faults(record, None)
        verdict.findings += _lost_heads(heads)
    del verdict.findings[MAX_FINDINGS:]
    return verdict


def _faults(record: AuditRecord, before: str | None) -> Iterator[Finding]:
    where = (record.position, record.pk)
    try:
        if not record.signature or vars(record)["has_twin"]:
            yield Finding("inserted", f"Record {record.pk} was not written by GPUyard, or is a copy.", *where)
        elif not signing.is_signed(record):
            yield Finding("changed", f"Record {record.pk} is not as GPUyard wrote it.", *where)
        elif before is not None and not signing.is_linked(record, before):
            yield Finding("moved", f"Record {record.pk} does not follow the one before it.", *where)
    except signing.UnknownKey:
        detail = f"Record {record.pk} is forged, or was signed with a key that GPUYARD_AUDIT_KEYS does not list."
        yield Finding("unknown_key", detail, *where)


def _lost_heads(heads: list[str]) -> Iterator[Finding]:
    last = last_position()
    for head in dict.fromkeys(heads):
        if (position := position_of(head)) > last:
            yield Finding("cut_off", f"{_span(last + 1, position)} missing from the end.", last + 1)
        elif not AuditRecord.objects.filter(position=position, link=head).exists():
            yield Finding("cut_off", f"Position {position} no longer holds the link that was noted.", position)


def _with_twins() -> QuerySet[AuditRecord]:
    twins = AuditRecord.objects.filter(at=OuterRef("at"), signature=OuterRef("signature"), id__lt=OuterRef("id"))
    return AuditRecord.objects.annotate(has_twin=Exists(twins))


def _span(first: int, last: int) -> str:
    return f"The record at position {first} is" if first == last else f"The records at positions {first} to {last} are"


def _last_link() -> tuple[int, str]:
    last = AuditRecord.objects.exclude(position=None).order_by("-position").first()
    return (last.position or 0, last.link) if last else (0, "")
