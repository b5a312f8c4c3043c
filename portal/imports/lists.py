"""Importing a list: the same reading gives the preview and, when nothing is wrong or open, the change."""

from collections.abc import Mapping
from operator import attrgetter

from django.db import connection, transaction

from portal.imports import hardware, rates
from portal.imports.preview import Preview
from portal.imports.sheet import read_sheet
from projects.access import require_finance
from projects.actor import Actor
from projects.audit import record

LISTS = {"hardware": (hardware.COLUMNS, hardware.import_hardware), "rates": (rates.COLUMNS, rates.import_rates)}


@transaction.atomic
def import_list(*, actor: Actor, kind: str, data: bytes, answers: Mapping[str, str], apply: bool) -> Preview:
    require_finance(actor)
    columns, take = LISTS[kind]
    preview = Preview(read_sheet(data, columns, answers))
    if apply:
        with connection.cursor() as cursor:  # The second of two clicks waits, and then finds nothing new.
            cursor.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"import {kind}"])
    take(actor, preview, apply)
    preview.entries.sort(key=attrgetter("line"))
    preview.sheet.errors.sort()
    if apply and preview.can_apply:
        preview.applied = True
        record(actor, "list.imported", target=kind, rows=len(preview.entries), changes=preview.changes)
    return preview
