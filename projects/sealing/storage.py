"""Django's file storage, sealed: archived logs, uploaded folders and outputs. Earlier plain files open too."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Protocol

from django.core.files import File
from django.core.files.storage import FileSystemStorage

from projects.errors import Refusal
from projects.sealing.streams import HEADER_BYTES, PIECE_BYTES, SealedReader, key_id_of, seal_pieces


class StorageUnavailable(Refusal, OSError):
    code = "unavailable"
    status = 503

    def __init__(self) -> None:
        super().__init__("File storage cannot be used just now. Try again shortly. The server's log has the cause.")


class Sealed(Protocol):
    """What a rotation needs of a storage, be it a folder or a bucket."""

    @property
    def place(self) -> str: ...
    def exists(self, name: str) -> bool: ...
    def key_id(self, name: str) -> str | None: ...
    def reseal(self, name: str) -> None: ...


def unsealed(file: IO[bytes], name: str) -> "File[bytes]":
    """Closing the result closes the file, as does a failure."""
    with ExitStack() as on_failure:
        on_failure.enter_context(file)
        is_sealed = key_id_of(file.read(HEADER_BYTES)) is not None
        file.seek(0)
        opened = File(io.BufferedReader(SealedReader(file, name), PIECE_BYTES) if is_sealed else file, name)
        opened.size = opened.seek(0, os.SEEK_END)
        opened.seek(0)
        on_failure.pop_all()
    return opened


class SealedStorage(FileSystemStorage):
    @property
    def place(self) -> str:
        return str(self.location)

    def _open(self, name: str, mode: str = "rb") -> "File[bytes]":
        if mode != "rb":
            raise ValueError("A stored file can only be read, as bytes.")
        return unsealed(open(self.path(name), "rb"), name)

    def _save(self, name: str, content: "File[bytes]") -> str:
        saved: str = super()._save(name, _Sealing(content, name))  # type: ignore[misc]
        if saved != name:  # Another writer took the name meanwhile, and the seal is good for that name alone.
            self.delete(saved)
            return self._save(self.get_available_name(name), content)
        # Its row is committed next, and an archived log then has no other copy.
        for place in (Path(name), *Path(name).parents):
            _flush(Path(self.location, place))
        return saved

    def size(self, name: str) -> int:
        with self.open(name) as file:
            return file.size

    def key_id(self, name: str) -> str | None:
        """None for a plain file."""
        with open(self.path(name), "rb") as file:
            return key_id_of(file.read(HEADER_BYTES))

    def reseal(self, name: str) -> None:
        """Under the first key. Readers, and a crash, meet the old file or the new one, and never a part."""
        path = Path(self.path(name))
        before = path.stat()
        # Beside it, as a folder may be on another disk. One that a crash has left is removed by the next try.
        draft = path.with_name(f"{path.name}.resealing")
        try:
            draft.unlink(missing_ok=True)
            with self.open(name) as content, open(draft, "xb", opener=partial(os.open, mode=0o600)) as file:
                file.writelines(seal_pieces(content.chunks(PIECE_BYTES), name))
            if os.geteuid() == 0:  # Run with sudo, this must not take the file from the server's user.
                os.chown(draft, before.st_uid, before.st_gid, follow_symlinks=False)
            _flush(draft)
            if path.stat().st_ino == before.st_ino:  # One that was deleted meanwhile stays deleted.
                draft.replace(path)
                _flush(path.parent)  # Or a power cut could bring back the old one, after its key has gone.
        finally:
            draft.unlink(missing_ok=True)


class _Sealing:
    """As much of a file as Django's storage asks for."""

    def __init__(self, content: "File[bytes]", name: str) -> None:
        self._content, self._name = content, name

    def chunks(self) -> Iterator[bytes]:
        return seal_pieces(self._content.chunks(PIECE_BYTES), self._name)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
