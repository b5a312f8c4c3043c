"""The division of the pool as the scheduling core sees it."""

from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from pydantic import TypeAdapter

from projects.models import Project, Team
from projects.sql.reads import prepared
from scheduler.core import types as core
from scheduler.jobs.needs import models_matching
from scheduler.sharing.models import Maintenance, Quota, QuotaResource, Reservation, Share, not_over
from scheduler.sharing.queries import pool_policy

PLACEMENTS = TypeAdapter(tuple[core.Placement, ...])
# The core's units in one of a quota's.
CORE_UNITS: dict[str, int] = {
    QuotaResource.GPUS: core.WHOLE,
    QuotaResource.CPUS: core.WHOLE,
    QuotaResource.MEMORY: 1024,
    QuotaResource.JOBS: 1,
}


def load_policy() -> core.Policy:
    chosen = pool_policy()
    return core.Policy(
        preemption=chosen.preemption,
        min_run_s=chosen.min_run_s,
        reserve_after_s=chosen.reserve_after_s,
        usage_half_life_s=chosen.usage_half_life_s,
        grace_s=settings.GPUYARD_GRACE_S,
    )


def load_accounts(models: frozenset[str]) -> tuple[dict[str, core.Project], dict[str, core.Team]]:
    """Every project and team, by slug. `models` are the pool's GPU models."""
    quotas: dict[tuple[int | None, int | None], list[core.Quota]] = defaultdict(list)
    for quota in _quotas():
        quotas[quota.team_id, quota.project_id].append(_core_quota(quota, models))
    weights: dict[tuple[int | None, int | None], float] = {}
    user_weights: dict[int | None, dict[str, float]] = defaultdict(dict)
    for team_id, project_id, user, weight in _shares():
        if user:
            user_weights[project_id][user] = float(weight)
        else:
            weights[team_id, project_id] = float(weight)
    projects = {
        slug: core.Project(
            team=team or "",
            weight=weights.get((None, pk), 1),
            quotas=tuple(quotas[None, pk]),
            user_weights=user_weights[pk],
        )
        for pk, slug, team in _projects()
    }
    teams = {
        slug: core.Team(weight=weights.get((pk, None), 1), quotas=tuple(quotas[pk, None])) for pk, slug in _teams()
    }
    return projects, teams


def load_bookings(now: datetime) -> dict[Reservation, core.Booking]:
    return {
        reservation: core.Booking(
            reservation.project.slug,
            reservation.starts_at.timestamp(),
            reservation.ends_at.timestamp(),
            PLACEMENTS.validate_python(reservation.placements),
        )
        for reservation in _reservations(now)
    }


def load_maintenance(now: datetime) -> tuple[core.Maintenance, ...]:
    nodes: dict[tuple[datetime, datetime], set[str]] = defaultdict(set)
    for starts_at, ends_at, node in _windows(now):
        nodes[starts_at, ends_at].add(node)
    return tuple(
        core.Maintenance(frozenset(names), starts_at.timestamp(), ends_at.timestamp())
        for (starts_at, ends_at), names in nodes.items()
    )


def _core_quota(quota: Quota, models: frozenset[str]) -> core.Quota:
    def amount(value: Decimal) -> int:
        return round(value * CORE_UNITS[quota.resource])

    matching = models_matching([quota.gpu_model], models) if quota.gpu_model else None
    return core.Quota(
        resource=core.Resource(quota.resource, matching, quota.mig_profile, quota.gpu_model),  # type: ignore[arg-type]
        guarantee=amount(quota.guarantee),
        ceiling=None if quota.ceiling is None else amount(quota.ceiling),
        from_s=quota.starts_at.timestamp() if quota.starts_at else None,
        until_s=quota.ends_at.timestamp() if quota.ends_at else None,
    )


@prepared
def _quotas() -> QuerySet[Quota]:
    return Quota.objects.order_by("id")


@prepared
def _shares() -> QuerySet[Share, Any]:
    return Share.objects.values_list("team", "project", "user__username", "weight")


@prepared
def _projects() -> QuerySet[Project, Any]:
    return Project.objects.values_list("id", "slug", "team__slug")


@prepared
def _teams() -> QuerySet[Team, tuple[int, str]]:
    return Team.objects.values_list("id", "slug")


@prepared
def _reservations(now: datetime) -> QuerySet[Reservation]:
    return Reservation.objects.filter(not_over(now)).select_related("project").order_by("id")


@prepared
def _windows(now: datetime) -> QuerySet[Maintenance, Any]:
    return Maintenance.objects.filter(not_over(now)).order_by("id").values_list("starts_at", "ends_at", "nodes__name")
