"""Writes that every kind of record shares."""

from collections.abc import Sequence

from django.db import IntegrityError, transaction
from django.db.models import Model, ProtectedError
from psycopg.errors import UniqueViolation

from projects.access import require_finance, require_operator
from projects.actor import Actor
from projects.audit import record
from projects.errors import InUse, NameTaken, quoted, validate
from projects.models import Project


def save_named(item: Model, *, field: str) -> None:
    """Check and save a record whose `field` must be unique."""
    validate(item)
    try:
        with transaction.atomic():
            item.save()
    except IntegrityError as error:
        if not isinstance(error.__cause__, UniqueViolation):
            raise
        raise NameTaken(f"{quoted(getattr(item, field))} is taken. Choose another.", field=field) from None


@transaction.atomic
def save_setting(*, actor: Actor, item: Model, changed: Sequence[str] = ()) -> None:
    """Save an operator's plain record, such as a team, a queue or a storage, which has no rules beyond its own."""
    _require_keeper(actor, item)
    verb = "created" if item._state.adding else "changed"
    validate(item, unique=True)
    item.save()
    values = {name: str(getattr(item, name)) for name in changed}
    record(actor, f"{item._meta.model_name}.{verb}", target=item, project=_project_of(item), values=values)


@transaction.atomic
def delete_setting(*, actor: Actor, item: Model) -> None:
    _require_keeper(actor, item)
    record(actor, f"{item._meta.model_name}.deleted", target=item, project=_project_of(item))
    try:
        item.delete()
    except ProtectedError:
        raise InUse(f"{item} is still in use.") from None


def _require_keeper(actor: Actor, item: Model) -> None:
    (require_finance if getattr(item, "kept_by_finance", False) else require_operator)(actor)


def _project_of(item: Model) -> Project | None:
    return getattr(item, "project", None)
