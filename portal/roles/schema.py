"""Whether the database and this code are of one release. By the migrations' names, as loading them slows a start."""

import pkgutil
from collections.abc import Collection
from importlib import import_module

from django.db import connection

_OWN_APPS = ("projects", "billing", "scheduler", "marketplace", "portal")


def applied_migrations() -> set[str]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT to_regclass('django_migrations')")
        if cursor.fetchone()[0] is None:
            return set()
        cursor.execute("SELECT app || '.' || name FROM django_migrations WHERE app = ANY(%s)", [list(_OWN_APPS)])
        return {name for (name,) in cursor.fetchall()}


def missing_migrations(applied: Collection[str]) -> list[str]:
    return sorted(_known_migrations().difference(applied))


def later_migrations(applied: Collection[str]) -> list[str]:
    """Those of a newer release."""
    return sorted(set(applied) - _known_migrations())


def why_too_new(applied: Collection[str]) -> str:
    if later := later_migrations(applied):
        return (
            f"A newer release of GPUyard has migrated this database ({later[0]}), and this one could damage it. "
            "Install that release here, or restore a backup from before the upgrade."
        )
    return ""


def _known_migrations() -> set[str]:
    return {
        f"{app}.{module.name}"
        for app in _OWN_APPS
        for module in pkgutil.iter_modules(import_module(f"{app}.migrations").__path__)
    }
