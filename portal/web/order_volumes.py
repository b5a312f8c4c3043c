"""The volumes and data sets that the order form offers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from projects.data_sets import data_sets_of
from projects.models import Project, Volume


@dataclass(frozen=True, slots=True)
class Offer:
    name: str
    projects: list[str]
    read_only: bool = False
    about: str = ""


def offers_for(projects: Sequence[Project]) -> list[Offer]:
    owners: dict[str, list[str]] = defaultdict(list)
    volumes = Volume.objects.filter(project__in=projects, deleted_at=None).order_by("name")
    for name, slug in volumes.values_list("name", "project__slug"):
        owners[name].append(slug)
    offers = [Offer(name, slugs) for name, slugs in owners.items()]
    for data_set in data_sets_of(projects).exclude(path="", folder_made=False).prefetch_related("teams", "projects"):
        teams, chosen = {team.pk for team in data_set.teams.all()}, set(data_set.projects.all())
        having = [it.slug for it in projects if data_set.everyone or it in chosen or it.team_id in teams]
        unhidden = [slug for slug in having if slug not in owners.get(data_set.name, ())]
        offers.append(Offer(data_set.name, unhidden, read_only=True, about=data_set.description))
    return offers
