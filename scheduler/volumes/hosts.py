"""The server mounts no storage. It asks a host that does, through the door of its agent."""

import logging
import select
import ssl
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.db.models import BooleanField, ExpressionWrapper, F, Min, Q
from pydantic import ValidationError

from agents.protocol import (
    FILES_NAME,
    FRAME_HEAD,
    MAX_MESSAGE_BYTES,
    Channel,
    FileReply,
    FileRequest,
    VolumeFeature,
    frame,
)
from projects.crypto import decrypt
from projects.errors import Invalid, NotFound, Refusal
from projects.models import DataSet, Volume
from scheduler.gateway.doors import connect_to_door
from scheduler.inventory.models import Node
from scheduler.inventory.reach import agents_reaching
from scheduler.volumes.errors import FileDenied, FileExists, StorageUnreachable, VolumeFull
from scheduler.volumes.mounts import Source, mount_of
from scheduler.volumes.queries import attempts_mounting

log = logging.getLogger(__name__)

HOSTS_TRIED = 3
SILENCE_S = 60
NOBODY = 65_534  # owns the data sets that operators upload, and reads no more of any than every job can
_REFUSALS: dict[str, type[Refusal]] = {
    "not_found": NotFound,
    "exists": FileExists,
    "invalid": Invalid,
    "denied": FileDenied,
    "full": VolumeFull,
}


class Errand:
    """One request to one host. `first` is its first reply."""

    first: FileReply

    def __init__(self, node: str, connection: ssl.SSLSocket) -> None:
        self.node = node
        self._connection = connection
        self._incoming = connection.makefile("rb")
        connection.settimeout(SILENCE_S)

    def __enter__(self) -> "Errand":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._incoming.close()
        self._connection.close()

    def send(self, data: bytes, channel: Channel = Channel.INPUT) -> None:
        try:
            self._connection.sendall(frame(channel, data))
        except OSError:
            raise self._broken() from None

    def check(self) -> None:
        """Raises the refusal of a host that has spoken out of turn, as when its disk is full."""
        waiting = select.poll()
        waiting.register(self._connection, select.POLLIN)
        if waiting.poll(0):
            self.reply()

    def reply(self) -> FileReply:
        while True:
            if isinstance(heard := self._hear(), FileReply) and (heard.opened or heard.done):
                return heard

    def outcome(self) -> FileReply:
        return self.first if self.first.done else self.reply()

    def blocks(self) -> Iterator[bytes]:
        while not isinstance(heard := self._hear(), FileReply) or not heard.done:
            if isinstance(heard, bytes):
                yield heard

    def _hear(self) -> FileReply | bytes:
        channel, length = FRAME_HEAD.unpack(self._exactly(FRAME_HEAD.size))
        if length > MAX_MESSAGE_BYTES:
            raise self._broken()
        data = self._exactly(length)
        if channel != Channel.CONTROL:
            return data
        try:
            reply = FileReply.model_validate_json(data)
        except ValidationError:
            raise self._broken() from None
        if reply.code in _REFUSALS:
            raise _REFUSALS[reply.code](reply.error)
        if reply.error:
            raise StorageUnreachable(f"{self.node}: {reply.error}")
        return reply

    def _exactly(self, size: int) -> bytes:
        with suppress(OSError):
            if len(data := self._incoming.read(size)) == size:
                return data
        raise self._broken()

    def _broken(self) -> StorageUnreachable:
        return StorageUnreachable(f"The connection to {self.node} broke off, or its storage does not answer.")


def ask(source: Source, action: str, **details: Any) -> Errand:
    """The caller closes the errand."""
    unlocks = isinstance(source, Volume) and source.encrypted and action not in ("measure", "erase")
    request = FileRequest(
        action=action,
        mount=mount_of(source),
        uid=source.project.uid if isinstance(source, Volume) else NOBODY,
        key=decrypt(source.key_ciphertext) if isinstance(source, Volume) and unlocks else "",
        public=isinstance(source, DataSet),
        **details,
    )
    troubles = []
    for node in _hosts_for(source, unlocks):
        try:
            errand = Errand(node.name, connect_to_door(node.agent_id, node.door, FILES_NAME))
        except OSError as error:
            log.info("Cannot reach the agent of %s: %s", node, error)
            troubles.append(f"The agent on {node} does not answer.")
            continue
        try:
            errand.send(request.model_dump_json().encode(), Channel.CONTROL)
            errand.first = errand.reply()
        except Refusal as refusal:
            errand.close()
            if not isinstance(refusal, StorageUnreachable):
                raise
            troubles.append(str(refusal))
        else:
            return errand
    raise StorageUnreachable(f"No host could open {source}. {' '.join(troubles)}")


def _hosts_for(source: Source, unlocks: bool) -> list[Node]:
    storage = source.storage
    reaching = Node.objects.filter(retired=False, lost=False, agent__revoked_at=None, agent__simulated=False)
    reaching = reaching.filter(agent__in=agents_reaching(storage))
    serving = reaching.exclude(door="").filter(volume_features__contains=[VolumeFeature.FILES])
    able = serving.filter(volume_features__contains=[VolumeFeature.ENCRYPTION]) if unlocks else serving
    # Each volume keeps to the same hosts, which spreads the work and lets few hosts see a key.
    order: list[Any] = [(F("id") * 7_919 + source.pk * 104_729) % 10_007, "id"]
    if unlocks and isinstance(source, Volume):
        holders = attempts_mounting(source).filter(ended_at=None).values("members__node")
        order.insert(0, ExpressionWrapper(Q(pk__in=holders), BooleanField()).desc())
    one_for_each_agent = able.order_by().values("agent").annotate(first=Min("id")).values("first")
    asked = able.filter(pk__in=one_for_each_agent).order_by(*order)
    if nodes := list(asked.only("name", "agent", "door")[:HOSTS_TRIED]):
        return nodes
    if serving.exists() and not serving.filter(agent__kubernetes=False).exists():
        why = "can open an encrypted volume. A Kubernetes cluster cannot."
    elif serving.exists():
        why = "has gocryptfs, which an encrypted volume needs. Ask an operator to install it."
    elif reaching.exists():
        why = "has an agent that is new enough to serve files. Ask an operator to upgrade one."
    else:
        why = "is up. Try again when one is back, or tell an operator."
    raise StorageUnreachable(f"No host that reaches the storage {storage} {why}")
