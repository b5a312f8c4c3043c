"""A backup's format. Later releases must read it, so a new one stands beside it, under another mark.

    mark, salt, proof of the passphrase, checksum of those three, and then one Cobblestone-256 message

The message is a run of frames: a kind, a length and that many bytes. An entry is BEGIN with its name, any number of
DATA, and END with its size and SHA-256, or VOID if its source failed. So nothing needs to be known, or held, ahead.
"""

import hashlib
import hmac
import io
import os
import struct
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, Any

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from portal.backup.errors import BackupError

PIECE_BYTES = 2**18
_NAME, _MARK = b"GPUyard backup ", b"GPUyard backup 1\n"
_SALT_BYTES, _PROOF_BYTES, _CHECK_BYTES = 16, 16, 8
_FRAME, _SUMS = struct.Struct(">cI"), struct.Struct(">Q32s")
_BEGIN, _DATA, _END, _VOID = b"B", b"D", b"E", b"V"
_DAMAGED = "The backup is damaged or cut short. Use another copy of it, or an earlier backup."


class Writer:
    def __init__(self, file: IO[bytes], passphrase: str) -> None:
        salt = os.urandom(_SALT_BYTES)
        key, proof = _derive(passphrase, salt)
        header = _MARK + salt + proof
        file.write(header + _check(header))
        self._file, self._encryptor = file, Cobblestone256Encryptor(key, _MARK)

    def add(self, name: str, pieces: Iterable[bytes]) -> int:
        """Gives the entry's size. If `pieces` raises, the entry is void, and the backup may go on."""
        self._frame(_BEGIN, name.encode())
        size, digest = 0, hashlib.sha256()
        try:
            for piece in pieces:
                for start in range(0, len(piece), PIECE_BYTES):
                    self._frame(_DATA, piece[start : start + PIECE_BYTES])
                size += len(piece)
                digest.update(piece)
        except Exception:
            self._frame(_VOID, b"")
            raise
        self._frame(_END, _SUMS.pack(size, digest.digest()))
        return size

    def finish(self) -> None:
        self._write(self._encryptor.finalize())

    def _frame(self, kind: bytes, content: bytes) -> None:
        self._write(self._encryptor.update(_FRAME.pack(kind, len(content)) + content))

    def _write(self, sealed: bytes) -> None:
        try:
            self._file.write(sealed)
        except OSError as error:  # Or it would pass for a fault of the entry's source.
            raise BackupError(f"Cannot write the backup: {error.strerror}.") from None


class Entry:
    """`size`, `sha256` and `void` hold once its pieces have been read, which can be done once."""

    def __init__(self, name: str, frames: Iterator[tuple[bytes, bytes]]) -> None:
        self.name, self.size, self.sha256, self.void = name, 0, "", False
        self.pieces = self._read(frames)

    def skip(self) -> None:
        for _ in self.pieces:
            pass

    def _read(self, frames: Iterator[tuple[bytes, bytes]]) -> Iterator[bytes]:
        digest = hashlib.sha256()
        while (frame := next(frames, (b"", b"")))[0] == _DATA:
            self.size += len(frame[1])
            digest.update(frame[1])
            yield frame[1]
        self.void, self.sha256 = frame[0] == _VOID, digest.hexdigest()
        if not self.void and frame != (_END, _SUMS.pack(self.size, digest.digest())):
            raise BackupError(_DAMAGED)


class Reader:
    def __init__(self, file: IO[bytes], passphrase: str) -> None:
        header, check = file.read(len(_MARK) + _SALT_BYTES + _PROOF_BYTES), file.read(_CHECK_BYTES)
        if not header.startswith(_NAME):
            raise BackupError("This is not a backup that `gpuyard-server backup` has made.")
        if not header.startswith(_MARK) and len(check) == _CHECK_BYTES:
            raise BackupError("The backup has a format that this release does not know. Install the one that made it.")
        if check != _check(header):
            raise BackupError(_DAMAGED)
        self._key, proof = _derive(passphrase, header[len(_MARK) : -_PROOF_BYTES])
        if not hmac.compare_digest(proof, header[-_PROOF_BYTES:]):
            raise BackupError("The passphrase is not the one that this backup was made with.")
        self._file, self._start = file, file.tell()

    def entries(self) -> Iterator[Entry]:
        """From the first. Each piece is authentic when it is given, but only the end shows that none is missing."""
        frames = self._frames()
        for kind, name in frames:
            if kind != _BEGIN:
                raise BackupError(_DAMAGED)
            yield (entry := Entry(name.decode(), frames))
            entry.skip()

    def _frames(self) -> Iterator[tuple[bytes, bytes]]:
        stream = as_file(self._opened())
        while head := stream.read(_FRAME.size):
            kind, size = _FRAME.unpack(head.ljust(_FRAME.size, b"\xff"))
            if size > PIECE_BYTES:
                raise BackupError(_DAMAGED)
            yield kind, stream.read(size)

    def _opened(self) -> Iterator[bytes]:
        self._file.seek(self._start)
        decryptor = Cobblestone256Decryptor(self._key, _MARK)
        try:
            yield from map(decryptor.update, pieces_of(self._file))
            yield decryptor.finalize()
        except InvalidTag:
            raise BackupError(_DAMAGED) from None


def pieces_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, PIECE_BYTES), b"")


def as_file(pieces: Iterator[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Pieces(pieces), PIECE_BYTES)


class _Pieces(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = filter(None, pieces), memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        part, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        buffer[: len(part)] = part
        return len(part)

    def readable(self) -> bool:
        return True


def _derive(passphrase: str, salt: bytes) -> tuple[bytes, bytes]:
    """The key, and a proof that tells a wrong passphrase from damage. A guess costs 128 MiB."""
    derived = Scrypt(salt, length=32 + _PROOF_BYTES, n=2**17, r=8, p=1).derive(os.fsencode(passphrase))
    return derived[:32], derived[32:]


def _check(header: bytes) -> bytes:
    return hashlib.sha256(header).digest()[:_CHECK_BYTES]
