"""Every column that is encrypted under GPUYARD_ENCRYPTION_KEYS. A test fails when one is missing here."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from django.db.models import Model

from portal.models import StoredReply
from portal.rotation.items import Item, lines, log_chunks, texts
from portal.sign_on.models import Identity
from projects.models import Secret, Volume
from projects.webhooks.models import Webhook
from scheduler.jobs.models import Attempt, LogChunk, Member
from scheduler.scaling.models import Machine, NodePool


class Column(NamedTuple):
    label: str
    model: type[Model]
    name: str
    kind: Callable[[Any], Iterator[Item]] = texts

    def items(self) -> Iterator[Item]:
        return self.kind(self.model._meta.get_field(self.name))


COLUMNS = (
    Column("secrets", Secret, "ciphertext"),
    Column("webhooks' secrets", Webhook, "ciphertext"),
    Column("webhooks' former secrets", Webhook, "old_ciphertext"),
    Column("providers' secrets", NodePool, "ciphertext"),
    Column("tokens of nodes on their way", Machine, "ciphertext"),
    Column("volumes' keys", Volume, "key_ciphertext"),
    Column("sign-on tokens", Identity, "refresh_ciphertext"),
    Column("remembered replies", StoredReply, "ciphertext"),
    Column("live logs", LogChunk, "sealed", log_chunks),
    Column("unfinished lines", Member, "unfinished_lines", lines),
    Column("failures' last lines", Attempt, "failure", lines),
)
