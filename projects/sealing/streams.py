"""Sealed bytes: a mark, the key's id, and then a Cobblestone-256 message (C2SP's chunked AES-256-GCM).

The context says where the bytes belong. It is not stored, so bytes that are moved elsewhere do not open.
"""

import io
import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, Any

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag

from projects.sealing.keys import ID_CHARS, Damaged, all_keys, find_key

_MARK = b"\x89GPUyard-1\n\x00"
HEADER_BYTES = len(_MARK) + ID_CHARS
PIECE_BYTES = 2**18
# Cobblestone's layout: a salt and a commitment, then chunks with a tag each, of which only the last is short.
_PREAMBLE_BYTES, _CHUNK_BYTES, _TAG_BYTES = 56, 16_384, 16


def seal(content: bytes, context: str) -> bytes:
    return b"".join(seal_pieces([content], context))


def unseal(sealed: bytes, context: str) -> bytes:
    return b"".join(_open_pieces(sealed[:HEADER_BYTES], [sealed[HEADER_BYTES:]], context))


def seal_pieces(pieces: Iterable[bytes], context: str) -> Iterator[bytes]:
    key = all_keys()[0]
    encryptor = Cobblestone256Encryptor(key.stream, context.encode())
    yield _MARK + key.id.encode()
    yield from map(encryptor.update, pieces)
    yield encryptor.finalize()


def key_id_of(header: bytes) -> str | None:
    """None for what is not sealed."""
    return header[len(_MARK) : HEADER_BYTES].decode("ascii", "replace") if header.startswith(_MARK) else None


def _open_pieces(header: bytes, pieces: Iterable[bytes], context: str) -> Iterator[bytes]:
    key_id = key_id_of(header)
    if key_id is None or len(key_id) < ID_CHARS or not key_id.isalnum():
        raise Damaged
    decryptor = Cobblestone256Decryptor(find_key(key_id).stream, context.encode())
    try:
        yield from map(decryptor.update, pieces)
        yield decryptor.finalize()
    except InvalidTag:
        raise Damaged from None


class SealedReader(io.RawIOBase):
    """A sealed file's content. Seeking is free, but the next read decrypts all that lies before its place."""

    def __init__(self, file: IO[bytes], context: str) -> None:
        self._file, self._context, self._position = file, context, 0
        chunks, rest = divmod(file.seek(0, os.SEEK_END) - HEADER_BYTES - _PREAMBLE_BYTES, _CHUNK_BYTES + _TAG_BYTES)
        self.size = chunks * _CHUNK_BYTES + rest - _TAG_BYTES
        self._rewind()  # A missing key is told now, before a reply has begun.
        if rest < _TAG_BYTES:
            raise Damaged

    def _rewind(self) -> None:
        self._file.seek(0)
        header = self._file.read(HEADER_BYTES)
        self._pieces = _open_pieces(header, iter(partial(self._file.read, PIECE_BYTES), b""), self._context)
        self._start, self._piece = 0, next(self._pieces)

    def readinto(self, buffer: Any) -> int:
        if self._position < self._start:
            self._rewind()
        while self._position >= self._start + len(self._piece):
            self._start, self._piece = self._start + len(self._piece), b""
            if (piece := next(self._pieces, None)) is None:
                if self._start != self.size:  # An earlier read has met the damage.
                    raise Damaged
                return 0
            self._piece = piece
        part = memoryview(self._piece)[self._position - self._start :][: len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        if position < 0:
            raise OSError("Cannot seek before the start of a file.")
        self._position = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()
