"""Closes each month once it is over, and issues its statements."""

from datetime import date, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Max, Min
from django.utils import timezone

from billing.ledger import lock_months
from billing.models import Charge, ClosedMonth, Statement
from billing.months import month_end, next_month
from billing.statements.lines import lines_of
from projects.actor import SYSTEM
from projects.audit import record
from projects.events import publish
from projects.models import Project, Team
from projects.notices.audience import managers_of
from projects.notices.services import notify

# Time for the month's last reports to arrive.
CLOSE_AFTER = timedelta(hours=1)


def months_to_close() -> list[date]:
    last_closed = ClosedMonth.objects.aggregate(last=Max("month"))["last"]
    month = next_month(last_closed) if last_closed else Charge.objects.aggregate(first=Min("month"))["first"]
    months = []
    while month and month_end(month) + CLOSE_AFTER <= timezone.now():
        months.append(month)
        month = next_month(month)
    return months


def close_months() -> None:
    while months_to_close():
        with transaction.atomic():
            # The lock also keeps a second closer out, so that numbers are neither skipped nor given twice.
            lock_months(to_close=True)
            for month in months_to_close()[:1]:
                _close(month)


def _close(month: date) -> None:
    period = ClosedMonth.objects.create(month=month, time_zone=settings.TIME_ZONE)
    owed = lines_of(month)
    projects, teams = Project.objects.in_bulk({project for project, _ in owed}), Team.objects.in_bulk()
    last_number = Statement.objects.aggregate(last=Max("number", default=0))["last"]
    payers = sorted(owed, key=lambda payer: (projects[payer[0]].slug, payer[1] or 0))
    for number, (project_id, team_id) in enumerate(payers, last_number + 1):
        project, team = projects[project_id], teams[team_id] if team_id else None
        lines, total = owed[project_id, team_id]
        statement = Statement.objects.create(
            number=number,
            period=period,
            project=project,
            team=team,
            project_name=_full_name(project),
            team_name=_full_name(team) if team else "",
            currency=settings.GPUYARD_CURRENCY,
            lines=lines,
            total=total,
        )
        _announce(statement)
    record(SYSTEM, "month.closed", target=period, statements=len(payers))


def _full_name(owner: Project | Team) -> str:
    return f"{owner.name} ({owner.slug})" if owner.name and owner.name != owner.slug else owner.slug


def _announce(statement: Statement) -> None:
    project, team, link = statement.project, statement.team, f"/costs/statements/{statement.number}/"
    data = {
        "number": statement.number,
        "month": f"{statement.period.month:%Y-%m}",
        "project": project.slug,
        "team": team and team.slug,
        "total": str(statement.total),
        "currency": statement.currency,
        "url": f"{settings.GPUYARD_PUBLIC_URL}{link}",
    }
    publish("statement.closed", data, project=project, team=team)
    title = f"{project}'s statement for {statement.period} comes to {statement.total:,} {statement.currency}"
    if statement.total:  # A dormant project's few files would otherwise bring a notice every month.
        notify(managers_of(project), title, f"It is statement {statement.number}.", link, key=str(statement))
