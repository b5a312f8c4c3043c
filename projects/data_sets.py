"""Which data sets a project or a person has, and how operators publish them."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from django.db import transaction
from django.db.models import Q, QuerySet

from projects.access import Right, granted_projects, require_operator, require_user
from projects.actor import Actor
from projects.audit import record
from projects.errors import Invalid, NotFound, quoted, suggest
from projects.models import DataSet, Project, Team
from projects.services.records import save_named

_OWN_FOLDER = "datasets"
_NOT_TO_PUBLISH = ("volumes", "checkpoints")


def data_sets_of(projects: QuerySet[Project] | Sequence[Project]) -> QuerySet[DataSet]:
    chosen = DataSet.objects.filter(Q(projects__in=projects) | Q(teams__projects__in=projects))
    return DataSet.objects.filter(Q(everyone=True) | Q(pk__in=chosen.values("pk"))).select_related("storage")


def visible_data_sets(actor: Actor) -> QuerySet[DataSet]:
    """Those that a job of the actor's could mount."""
    if actor.is_operator:
        return DataSet.objects.select_related("storage")
    projects = granted_projects(require_user(actor), Right.SUBMIT)
    return data_sets_of(projects) if projects.exists() else DataSet.objects.none()


def get_data_set(actor: Actor, name: str) -> DataSet:
    visible = visible_data_sets(actor)
    if "\0" not in name and (data_set := visible.filter(name=name).first()):
        return data_set
    raise NotFound(f"You have no data set {quoted(name)}. {suggest(name, visible.values_list('name', flat=True))}")


def folder_of(data_set: DataSet) -> str:
    return data_set.path or f"{_OWN_FOLDER}/{data_set.name}"


@transaction.atomic
def publish_data_set(
    *, actor: Actor, data_set: DataSet, teams: Sequence[Team] | None = None, projects: Sequence[Project] | None = None
) -> DataSet:
    """Saves a new or a changed one. An audience that is left out stays as it is."""
    require_operator(actor)
    new = data_set._state.adding
    data_set.path = _below_storage(data_set)
    save_named(data_set, field="name")
    if teams is not None:
        data_set.teams.set(teams)
    if projects is not None:
        data_set.projects.set(projects)
    record(
        actor,
        "data_set.published" if new else "data_set.changed",
        target=data_set,
        storage=data_set.storage.name,
        path=folder_of(data_set),
        everyone=data_set.everyone,
        teams=sorted(data_set.teams.values_list("slug", flat=True)),
        projects=sorted(data_set.projects.values_list("slug", flat=True)),
    )
    return data_set


@transaction.atomic
def withdraw_data_set(*, actor: Actor, data_set: DataSet) -> None:
    """Its files stay on the storage."""
    require_operator(actor)
    record(actor, "data_set.withdrawn", target=data_set, storage=data_set.storage.name, path=folder_of(data_set))
    data_set.delete()


def _below_storage(data_set: DataSet) -> str:
    if not data_set.path:
        return ""
    path, root = PurePosixPath(data_set.path), data_set.storage.path
    if path.is_relative_to(root):
        path = path.relative_to(root)
    if path.is_absolute() or not path.parts or ".." in path.parts or "\0" in data_set.path:
        raise Invalid(f"Give a folder below {root}, such as public/imagenet.", field="path")
    if path.parts[0] in _NOT_TO_PUBLISH:
        raise Invalid(f"The folder {path.parts[0]} holds projects' own files, and cannot be published.", field="path")
    if path.parts == (_OWN_FOLDER,):
        raise Invalid(f"The folder {_OWN_FOLDER} holds other data sets. Name one folder in it.", field="path")
    return str(path)
