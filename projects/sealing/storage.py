"""Django's file storage, sealed: archived logs, uploaded folders and outputs. Earlier plain files open too."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from django.core.files import File
from django.core.files.storage import FileSystemStorage

from projects.sealing.streams import HEADER_BYTES, PIECE_BYTES, SealedReader, key_id_of, seal_pieces

_DRAFTS = ".resealing"


class SealedStorage(FileSystemStorage):
    def _open(self, name: str, mode: str = "rb") -> "File[bytes]":
        if mode != "rb":
            raise ValueError("A stored file can only be read, as bytes.")
        with ExitStack() as on_failure:
            file = on_failure.enter_context(open(self.path(name), "rb"))
            is_sealed = key_id_of(file.read(HEADER_BYTES)) is not None
            file.seek(0)
            opened = File(io.BufferedReader(SealedReader(file, name), PIECE_BYTES) if is_sealed else file, name)
            opened.size = opened.seek(0, os.SEEK_END)
            opened.seek(0)
            on_failure.pop_all()
        return opened

    def _save(self, name: str, content: "File[bytes]") -> str:
        saved: str = super()._save(name, _Sealing(content, name))  # type: ignore[misc]
        if saved != name:  # Another writer took the name meanwhile, and the seal is good for that name alone.
            self.delete(saved)
            return self._save(self.get_available_name(name), content)
        return saved

    def size(self, name: str) -> int:
        with self.open(name) as file:
            return file.size

    def names(self) -> Iterator[str]:
        for folder, folders, files in os.walk(self.location, onerror=_raise_unless_gone):
            folders[:] = sorted(set(folders) - {_DRAFTS})
            yield from (os.path.relpath(os.path.join(folder, file), self.location) for file in sorted(files))

    def key_id(self, name: str) -> str | None:
        """None for a plain file."""
        with open(self.path(name), "rb") as file:
            return key_id_of(file.read(HEADER_BYTES))

    def reseal(self, name: str) -> None:
        """Under the first key. Readers, and a crash, meet the old file or the new one, and never a part."""
        path = Path(self.path(name))
        before = path.stat()
        drafts = Path(self.location) / _DRAFTS
        drafts.mkdir(mode=0o700, exist_ok=True)
        with self.open(name) as content, tempfile.NamedTemporaryFile(dir=drafts, delete=False) as draft:
            try:
                draft.writelines(seal_pieces(content.chunks(PIECE_BYTES), name))
                draft.flush()
                if os.geteuid() == 0:  # Run with sudo, this must not take the file from the server's user.
                    os.fchown(draft.fileno(), before.st_uid, before.st_gid)
                os.fsync(draft.fileno())
                if path.stat().st_ino == before.st_ino:  # One that was deleted meanwhile stays deleted.
                    os.replace(draft.name, path)
            finally:
                Path(draft.name).unlink(missing_ok=True)

    def forget_drafts(self) -> None:
        drafts = Path(self.location) / _DRAFTS
        with suppress(FileNotFoundError):
            for draft in drafts.iterdir():
                draft.unlink()
            drafts.rmdir()


class _Sealing:
    """As much of a file as Django's storage asks for."""

    def __init__(self, content: "File[bytes]", name: str) -> None:
        self._content, self._name = content, name

    def chunks(self) -> Iterator[bytes]:
        return seal_pieces(self._content.chunks(PIECE_BYTES), self._name)


def _raise_unless_gone(error: Any) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
