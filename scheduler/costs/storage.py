"""Meters what projects keep: volumes and checkpoints, which agents measure, and the files of the server."""

import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial

from django.db import transaction
from django.db.models import Sum
from django.utils import timezone

from agents.protocol import SurveyOrder, SurveyOrders, SurveyReport
from billing.ledger import Account, Usage, post_usage
from billing.models import Meter
from projects.models import Project, Volume
from scheduler.costs.cadence import is_due
from scheduler.costs.models import StoredData, Survey
from scheduler.inventory.models import Agent
from scheduler.inventory.reach import storages_of
from scheduler.jobs.models import JobLog, Member, Output, Upload
from scheduler.volumes.usage import record_surveyed_size

SURVEY_EVERY = timedelta(hours=1)
# Past this, a size is unknown, and so not charged.
TRUSTED_FOR = timedelta(hours=6)
_SERVER, _SERVER_EVERY = "server", timedelta(minutes=5)
_CADENCE = {"shortest": timedelta(seconds=30), "longest": timedelta(hours=1)}

_Sizes = Mapping[tuple[int, str], int | None]


def order_surveys(agent: Agent) -> SurveyOrders:
    """The places that are due, of those that the agent reaches. No other host gets them until they are due again."""
    roots = {f"storage:{storage.pk}": storage.path for storage in storages_of(agent)}
    turns = {place: _take_turn(place, SURVEY_EVERY) for place in (*roots, f"host:{agent.pk}")}
    return SurveyOrders(
        orders=[SurveyOrder(ticket=ticket, root=roots.get(place)) for place, ticket in turns.items() if ticket]
    )


@transaction.atomic
def record_survey(agent: Agent, report: SurveyReport) -> None:
    if not (survey := Survey.objects.filter(ticket=report.ticket).select_for_update().first()):
        return
    Survey.objects.filter(pk=survey.pk).update(ticket=None)
    kind, _, place_id = survey.place.partition(":")
    projects = Project.objects.filter(slug__in={folder.project for folder in report.folders})
    volumes = {}
    if kind == "storage":
        rows = Volume.objects.filter(storage=int(place_id), deleted_at=None).values_list("project__slug", "name", "id")
        volumes = {(slug, name): pk for slug, name, pk in rows}
    else:
        # A host's word on its own disk counts only against the projects that have run there.
        projects = projects.filter(pk__in=Member.objects.filter(node__agent=agent).values("attempt__job__project"))
    ids = dict(projects.values_list("slug", "id"))
    sizes = {
        (ids[folder.project], f"volume {folder.volume}" if folder.volume else "checkpoints"): folder.size
        for folder in report.folders
        if folder.project in ids and (not folder.volume or (folder.project, folder.volume) in volumes)
    }
    _record_sizes(survey.place, sizes)
    for folder in report.folders:
        if folder.size is not None and (volume_id := volumes.get((folder.project, folder.volume))):
            transaction.on_commit(partial(record_surveyed_size, volume_id, folder.size), robust=True)


def meter_storage(*, at_once: bool = False) -> None:
    with transaction.atomic():
        if _take_turn(_SERVER, _SERVER_EVERY):
            _record_sizes(_SERVER, _server_files())
    with transaction.atomic():
        folders = list(StoredData.objects.select_for_update().order_by("id"))
        now = timezone.now()
        _meter([it for it in folders if at_once or is_due(it.since, it.metered_until, now, **_CADENCE)], now)


def _take_turn(place: str, every: timedelta) -> uuid.UUID | None:
    now, ticket = timezone.now(), uuid.uuid4()
    Survey.objects.bulk_create([Survey(place=place, due_at=now)], ignore_conflicts=True)
    taken = Survey.objects.filter(place=place, due_at__lte=now).update(due_at=now + every, ticket=ticket)
    return ticket if taken else None


def _server_files() -> _Sizes:
    sizes: Counter[tuple[int, str]] = Counter()
    for files, project in ((Upload, "project"), (Output, "job__project"), (JobLog, "job__project")):
        for project_id, size in files.objects.order_by().values_list(project).annotate(Sum("size")):
            sizes[project_id, "uploads, outputs and logs"] += size
    return sizes


def _record_sizes(place: str, sizes: _Sizes) -> None:
    """A folder that is left out has gone. One of unknown size keeps its last."""
    rows = StoredData.objects.filter(place=place).select_for_update().order_by("id")
    known = {(row.project_id, row.what): row for row in rows}
    now = timezone.now()
    measured = {key: size for key, size in (dict.fromkeys(known, 0) | dict(sizes)).items() if size is not None}
    same = {key for key, row in known.items() if row.size == measured.get(key) and now <= _trusted_until(row)}
    # Each size gets a row, and so a source, of its own.
    over = [row for key, row in known.items() if key in measured and key not in same]
    _meter(over, now)
    StoredData.objects.filter(pk__in=[row.pk for row in over]).delete()
    StoredData.objects.filter(pk__in=[known[key].pk for key in same]).update(measured_at=now)
    StoredData.objects.bulk_create(
        StoredData(
            project_id=key[0], what=key[1], place=place, size=size, since=now, measured_at=now, metered_until=now
        )
        for key, size in measured.items()
        if size and key not in same
    )


def _meter(folders: Iterable[StoredData], now: datetime) -> None:
    until = {folder: min(now, _trusted_until(folder)) for folder in folders}
    until = {folder: moment for folder, moment in until.items() if moment > folder.metered_until}
    post_usage(
        [
            Usage(
                Account(project_id=folder.project_id, reference=f"storage:{folder.project_id}"),
                str(folder),
                Meter.STORAGE,
                folder.metered_until,
                moment,
                sku=folder.what,
                units=(Decimal(folder.size) / 2**30).quantize(Decimal("1e-10")),
                since=folder.since,
            )
            for folder, moment in until.items()
        ]
    )
    for folder, moment in until.items():
        folder.metered_until = moment
    StoredData.objects.bulk_update(until, ["metered_until"], batch_size=500)


def _trusted_until(folder: StoredData) -> datetime:
    return folder.measured_at + TRUSTED_FOR
