"""From what a reader asks for, to the part of the ledger that they may see."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

from billing.gpu_names import matches
from billing.months import month_of
from billing.reports.sums import Selection, add_up
from projects.access import costed_projects, costed_teams, get_project, get_team
from projects.actor import Actor
from projects.errors import NotFound, quoted
from projects.models import Team, User

# Selects the lines that have no team, user, GPU or scenario. No name can have brackets.
NONE = "(none)"
# No line has this id. An unknown name so gets the same empty report as a stranger's, and does not give itself away.
_NOBODY = -1


def select(actor: Actor, query: Mapping[str, Any]) -> Selection:
    """The keys are `from`, `to`, `project`, `team`, `user`, `gpu_model`, `scenario`, `reference` and `simulated`."""
    projects, only = costed_projects(actor), dict[str, Any]()
    if slug := query.get("project"):
        projects = projects.filter(pk=get_project(actor, slug, costed_projects).pk)
    if slug := query.get("team"):
        only["team_id"] = None if slug == NONE else _team_id(actor, slug)
    if username := query.get("user"):
        only["user_id"] = None if username == NONE else _user_id(actor, username)
    if scenario := query.get("scenario"):
        only["scenario"] = "" if scenario == NONE else scenario.lower()
    if reference := query.get("reference"):
        only["reference"] = f"job:{reference}" if reference.isdecimal() else reference
    if query.get("simulated") is not None:
        only["simulated"] = query["simulated"]
    selection = Selection(projects, *_period(query.get("from"), query.get("to")), only)
    if model := query.get("gpu_model"):
        return replace(selection, only={**only, "gpu_model__in": _models(selection, model)})
    return selection


def _period(start: datetime | None, end: datetime | None) -> tuple[datetime, datetime]:
    """With only an end, the period starts with the month that it ends in."""
    now = timezone.now()
    start = start or month_of(min(end - timedelta.resolution, now) if end else now)[0]
    return start, end or month_of(max(start, now))[1]


def _team_id(actor: Actor, slug: str) -> int:
    """A project's earlier team stays on its lines, and its readers need not belong to it."""
    if actor.keeps_books:
        return get_team(actor, slug, costed_teams).pk
    return Team.objects.filter(slug=slug.strip().lower()).values_list("id", flat=True).first() or _NOBODY


def _user_id(actor: Actor, username: str) -> int:
    if user := User.objects.filter(username=username).first():
        return user.pk
    if actor.keeps_books:
        raise NotFound(f"There is no user {quoted(username)}.", field="user")
    return _NOBODY


def _models(selection: Selection, pattern: str) -> list[str]:
    """A model's full name selects it alone, even where a longer name has all of its words."""
    if pattern == NONE:
        return [""]
    known = [row["gpu_model"] for row in add_up(selection, ["cost"], by=["gpu_model"])]
    return [pattern] if pattern in known else [model for model in known if model and matches(pattern, model)]
