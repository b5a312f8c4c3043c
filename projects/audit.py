import re
from typing import Any

from projects.actor import Actor
from projects.addresses import parse_address
from projects.models import Project
from projects.sql.writes import insert, unsaved
from projects.trail.models import AuditRecord
from projects.trail.signing import sign

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def record(actor: Actor, action: str, *, target: object, project: Project | None = None, **details: Any) -> None:
    """Call it in the transaction of the change. Never pass a secret, a token or a password."""
    insert(signed_record(actor, action, target, project.pk if project else None, details))


def signed_record(
    actor: Actor, action: str, target: object, project_id: int | None, details: dict[str, Any], *, refused: bool = False
) -> AuditRecord:
    """Not saved yet."""
    entry = unsaved(
        AuditRecord,
        actor=actor.name,
        address=str(address) if (address := parse_address(actor.address)) else None,
        token_id=actor.token_id,
        action=action,
        refused=refused,
        project_id=project_id,
        target=_storable(str(target)[:300]),
        details=_storable(details),
    )
    entry.signature = sign(entry)
    return entry


def _storable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_storable(key): _storable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(each) for each in value]
    return _UNSTORABLE.sub("\ufffd", value) if isinstance(value, str) else value
