"""Which agents reach which storage.

An operator says so: of all hosts, of a cluster, or of one agent. A Kubernetes agent also tells which paths it has, and
reaches only those. That can narrow what the operator said, and never widen it.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from django.db.models import Q, QuerySet

from projects.models import Storage
from projects.sql.reads import prepared, prepared_and_kept
from scheduler.inventory.models import Agent


class Reach:
    """Read once, for the whole pool."""

    def __init__(self, rows: tuple[Iterable[Any], Iterable[Any]] | None = None) -> None:
        """`rows` are those of `ways_to_storages` by id and of `told_paths`, if the caller has them."""
        ways, told = rows or (found := _ordered_ways(), _told() if found else ())
        self._names: dict[int, str] = {}
        self._everywhere: set[int] = set()
        self._listed: dict[int, set[int]] = defaultdict(set)  # by storage, its agents
        self._lacking: dict[int, set[int]] = defaultdict(set)
        self._names_of: dict[int, frozenset[str]] = {}
        paths = {}
        for storage, name, path, everywhere, agent in ways:
            self._names[storage], paths[storage] = name, posixpath.normpath(path)
            if everywhere:
                self._everywhere.add(storage)
            elif agent is not None:
                self._listed[storage].add(agent)
        if paths:
            for agent, own in told:
                for storage in (storage for storage, path in paths.items() if path not in (own or ())):
                    self._lacking[storage].add(agent)
        self.all_names = frozenset(self._names.values())

    def reaches(self, agent_id: int, storage_id: int) -> bool:
        declared = storage_id in self._everywhere or agent_id in self._listed[storage_id]
        return declared and agent_id not in self._lacking[storage_id]

    def names(self, agent_id: int) -> frozenset[str]:
        if agent_id not in self._names_of:
            reached = (name for storage, name in self._names.items() if self.reaches(agent_id, storage))
            self._names_of[agent_id] = frozenset(reached)
        return self._names_of[agent_id]

    def widest(self, agent_ids: Iterable[int]) -> int | None:
        """Of the storages that all these agents reach, the one that most others do too."""
        agents = set(agent_ids)
        common = (storage for storage in self._names if all(self.reaches(agent, storage) for agent in agents))
        return max(common, key=self._width, default=None)

    def _width(self, storage_id: int) -> tuple[bool, int]:
        if storage_id in self._everywhere:
            return True, -len(self._lacking[storage_id])
        return False, len(self._listed[storage_id] - self._lacking[storage_id])


def ways_to_storages() -> QuerySet[Storage, Any]:
    fields, storages = ("id", "name", "path", "everywhere"), Storage.objects.order_by()
    return storages.values_list(*fields, "agent").union(storages.values_list(*fields, "clusters__agents"))


def told_paths() -> QuerySet[Agent, Any]:
    return Agent.objects.filter(storage_paths__isnull=False, revoked_at=None).values_list("id", "storage_paths")


_ordered_ways = prepared(lambda: ways_to_storages().order_by("id"))
_told = prepared(told_paths)


@prepared_and_kept
def _declared_for(agent_id: int, cluster_id: int) -> QuerySet[Storage]:
    declared = Storage.objects.filter(Q(everywhere=True) | Q(agent=agent_id) | Q(clusters=cluster_id))
    return declared.distinct().order_by("-everywhere", "id")


def storages_of(agent: Agent) -> list[Storage]:
    own = agent.storage_paths
    found = _declared_for(agent.pk, agent.cluster_id)
    return [storage for storage in found if own is None or posixpath.normpath(storage.path) in own]


def agents_reaching(storage: Storage) -> QuerySet[Agent]:
    agents = Agent.objects.filter(
        Q(storage_paths__isnull=True) | Q(storage_paths__contains=[posixpath.normpath(storage.path)])
    )
    if storage.everywhere:
        return agents
    return agents.filter(Q(pk__in=storage.agent_set.all()) | Q(cluster__in=storage.clusters.all()))
