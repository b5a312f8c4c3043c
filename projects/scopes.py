"""What a token may be used for. A scope only narrows: the token's account still needs the role."""

from collections.abc import Collection, Iterable

from django.db import models

from projects.actor import Actor
from projects.errors import Forbidden, Invalid, quoted, suggest


class Scope(models.TextChoices):
    READ = "read", "Read jobs, logs, files, costs and settings"
    JOBS = "jobs", "Submit, change and cancel jobs"
    FILES = "files", "Write to volumes"
    ENTER = "enter", "Open shells, ports and notebooks"
    CALL = "call", "Call services through the gateway"
    METRICS = "metrics", "Read /metrics, as Prometheus does"
    MANAGE = "manage", "Change members, secrets, tokens and all else"


class OutOfScope(Forbidden):
    code = "out_of_scope"


# Work on something needs reading it, and whoever is inside a job can reach its port.
_BRINGS: dict[str, tuple[str, ...]] = {
    "read": ("metrics",),
    "jobs": ("read", "metrics"),
    "files": ("read", "metrics"),
    "enter": ("read", "metrics", "call"),
    "manage": ("read", "metrics"),
}


def implied(scopes: Iterable[str]) -> frozenset[str]:
    return frozenset(each for scope in scopes for each in (scope, *_BRINGS.get(scope, ())))


def checked_scopes(scopes: Collection[str] | None) -> list[str] | None:
    """In their usual order, each once. None stands for all, also those of later releases."""
    if scopes is None:
        return None
    if not scopes:
        raise Invalid("Choose at least one, or leave them out for all.", field="scopes")
    for scope in scopes:
        if scope not in Scope.values:
            raise Invalid(f"{quoted(scope)} is not a scope. {suggest(scope, Scope.values)}", field="scopes")
    return [scope for scope in Scope.values if scope in scopes]


def has_scope(actor: Actor, scope: Scope) -> bool:
    return actor.scopes is None or scope in actor.scopes


def require_scope(actor: Actor, scope: Scope) -> None:
    if not has_scope(actor, scope):
        held = ", ".join(sorted(actor.scopes or ()))
        raise OutOfScope(f"This takes a token with the scope {scope.value!r}. This one has {held}.", scope=scope.value)
