"""The sealed storage in an S3 bucket, which every machine of a control plane can reach."""

import io
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from django.core.files import File
from storages.backends.s3 import S3Storage
from storages.utils import clean_name
from urllib3.exceptions import HTTPError

from projects.sealing.storage import StorageUnavailable, unsealed
from projects.sealing.streams import HEADER_BYTES, PIECE_BYTES, key_id_of, seal_pieces

log = logging.getLogger(__name__)

_FIRST_BYTES = 2 * PIECE_BYTES  # All that opening a sealed file reads, and the whole of most files.
_CLIENT = Config(
    connect_timeout=5,
    read_timeout=60,
    retries={"mode": "standard", "total_max_attempts": 3},
    max_pool_connections=64,
    signature_version="s3v4",
    # Many stores other than Amazon's refuse the newer checksums. The seal shows any damage.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
# A part at a time, so that an upload holds one part in memory.
_TRANSFER = TransferConfig(use_threads=False)


class SealedBucket(S3Storage):
    """It fails as a folder does, with an `OSError`."""

    def __init__(self, **options: Any) -> None:
        # With a type given, a name that ends in .gz is not declared to be compressed.
        opaque = {"ContentType": "application/octet-stream"}
        fixed = {"file_overwrite": False, "gzip": False, "object_parameters": opaque}
        super().__init__(client_config=_CLIENT, transfer_config=_TRANSFER, **fixed, **options)
        self._shared: Any = None
        self._connecting = threading.Lock()

    @property
    def place(self) -> str:
        return f"s3://{self.bucket_name}/{self.location}".rstrip("/")

    @property
    def connection(self) -> Any:
        """One for all threads, as its client is safe for that. One each would cost a web process 500 MB."""
        with self._connecting:
            self._shared = self._shared or super().connection
        return self._shared

    def _open(self, name: str, mode: str = "rb") -> "File[bytes]":
        if mode != "rb":
            raise ValueError("A stored file can only be read, as bytes.")
        return unsealed(io.BufferedReader(_ObjectReader(self, name)), name)

    def _save(self, name: str, content: "File[bytes]") -> str:
        return self._put(name, content.chunks(PIECE_BYTES))

    def exists(self, name: str) -> bool:
        with self.asking(name):
            return bool(super().exists(name))

    def delete(self, name: str) -> None:
        with self.asking(name):
            super().delete(name)

    def listdir(self, name: str) -> tuple[list[str], list[str]]:
        with self.asking(name):
            return super().listdir(name)

    def size(self, name: str) -> int:
        with self.open(name) as file:
            return int(file.size)

    def key_id(self, name: str) -> str | None:
        """None for a plain file."""
        return key_id_of(self.beginning(name, HEADER_BYTES)[0])

    def reseal(self, name: str) -> None:
        """Under the first key. An object is replaced only once all of the new one has arrived."""

        def unless_deleted(content: "File[bytes]") -> Iterator[bytes]:
            yield from content.chunks(PIECE_BYTES)
            if not self.exists(name):
                raise FileNotFoundError(name)

        with self.open(name) as content:
            self._put(name, unless_deleted(content))

    def beginning(self, name: str, length: int) -> tuple[bytes, int, dict[str, str]]:
        """Its first bytes, its size, and the arguments that make a later `get` read this very object."""
        with self.asking(name):
            try:
                reply = self.get(name, Range=f"bytes=0-{length - 1}")
            except ClientError as error:
                if error.response["Error"]["Code"] != "InvalidRange":
                    raise
                return b"", 0, {}
            size = int(reply.get("ContentRange", "").rpartition("/")[2] or reply["ContentLength"])
            return reply["Body"].read(), size, {"IfMatch": reply["ETag"]}

    def get(self, name: str, **arguments: str) -> Any:
        key = self._normalize_name(clean_name(name))
        return self.connection.meta.client.get_object(Bucket=self.bucket_name, Key=key, **arguments)

    @contextmanager
    def asking(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ClientError, BotoCoreError, Boto3Error, HTTPError) as error:
            if isinstance(error, ClientError) and error.response.get("Error", {}).get("Code") == "NoSuchKey":
                raise FileNotFoundError(f"{self.place} has no {name}.") from None
            log.warning("%s cannot be used for %s: %s", self.place, name, error)
            raise StorageUnavailable from error

    def _put(self, name: str, pieces: Iterator[bytes]) -> str:
        with self.asking(name):
            return str(super()._save(name, io.BufferedReader(_Joined(seal_pieces(pieces, name)))))


class _ObjectReader(io.RawIOBase):
    """Streams an object. django-storages' own file would first copy all of it, which may be gigabytes."""

    def __init__(self, bucket: SealedBucket, name: str) -> None:
        self._bucket, self._name = bucket, name
        self._body: IO[bytes] | None = None
        self._position = self._body_position = 0
        self._first, self._size, self._same_object = bucket.beginning(name, _FIRST_BYTES)

    def readinto(self, buffer: Any) -> int:
        if self._position < len(self._first) or self._position >= self._size:
            part = self._first[self._position : self._position + len(buffer)]
        else:
            with self._bucket.asking(self._name):
                try:
                    part = self._read_on(len(buffer))
                except (BotoCoreError, HTTPError):  # A store hangs up on a reader who pauses.
                    self._hang_up()
                    part = self._read_on(len(buffer))
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def _read_on(self, length: int) -> bytes:
        if self._body is None or self._body_position != self._position:
            self._hang_up()
            self._body = self._bucket.get(self._name, Range=f"bytes={self._position}-", **self._same_object)["Body"]
        assert self._body is not None
        part = self._body.read(length)
        self._body_position = self._position + len(part)
        return part

    def _hang_up(self) -> None:
        if self._body is not None:
            self._body.close()
        self._body = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._hang_up()
        super().close()


class _Joined(io.RawIOBase):
    """Pieces, as a file that is read once."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._rest = filter(None, pieces), memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._pieces, b""))
        part, self._rest = rest[: len(buffer)], rest[len(buffer) :]
        buffer[: len(part)] = part
        return len(part)

    def readable(self) -> bool:
        return True
