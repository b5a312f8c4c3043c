import re
from collections.abc import Sequence
from contextlib import suppress

from django.db import transaction
from django.views.decorators.debug import sensitive_variables

from projects.access import Right, require
from projects.actor import Actor
from projects.audit import record
from projects.crypto import decrypt, encrypt
from projects.errors import Invalid, NotFound, quoted, validate
from projects.models import Project, Secret
from projects.sealing.keys import KeyMissing
from projects.variables import variable_fault

MAX_SECRET_BYTES = 32 * 1024


@sensitive_variables("value")
@transaction.atomic
def set_secret(*, actor: Actor, project: Project, name: str, value: str) -> Secret:
    require(actor, Right.MANAGE, project)
    if fault := variable_fault(name):
        raise Invalid(fault, field="name")
    if not value or "\0" in value or len(value.encode()) > MAX_SECRET_BYTES:
        raise Invalid(f"A secret is text of 1 to {MAX_SECRET_BYTES:,} bytes, without NUL.", field="value")
    ciphertext = encrypt(value)
    validate(Secret(project=project, name=name, ciphertext=ciphertext))
    secret, _ = Secret.objects.update_or_create(project=project, name=name, defaults={"ciphertext": ciphertext})
    record(actor, "secret.set", target=name, project=project)
    return secret


@transaction.atomic
def delete_secret(*, actor: Actor, project: Project, name: str) -> None:
    require(actor, Right.MANAGE, project)
    if variable_fault(name) or not Secret.objects.filter(project=project, name=name).delete()[0]:
        raise NotFound(f"{project} has no secret {quoted(name)}.")
    record(actor, "secret.deleted", target=name, project=project)


@sensitive_variables()
def without_secrets(project: Project, texts: Sequence[str]) -> list[str]:
    """Each value of one of the project's secrets gives way to `[NAME]`."""
    names = {}
    for secret in Secret.objects.filter(project=project) if texts else ():
        with suppress(KeyMissing):
            names[decrypt(secret.ciphertext).strip()] = secret.name
    if not (values := sorted(filter(None, names), key=len, reverse=True)):
        return list(texts)
    pattern = re.compile("|".join(map(re.escape, values)))
    return [pattern.sub(lambda found: f"[{names[found[0]]}]", text) for text in texts]
