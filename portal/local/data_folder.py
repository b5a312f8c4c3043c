"""The folder that holds all of a stack's state. docs/running.md lists what is in it."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cryptography.fernet import Fernet
from pydantic import BaseModel, Field, ValidationError

from portal.local.errors import StackError
from portal.local.files import write_private


class TlsChoice(BaseModel):
    """With no files, the built-in authority's certificates."""

    certificate: Path | None = None
    key: Path | None = None
    ca: Path | None = None


class Saved(BaseModel):
    """What must stay the same from one start to the next."""

    secret_key: str = Field(repr=False)
    encryption_key: str = Field(repr=False)
    postgres_password: str = Field(repr=False)
    redis_password: str = Field(repr=False)
    postgres_port: int | None = None
    redis_port: int | None = None
    gateway_port: int | None = None
    older_encryption_keys: list[str] = Field(default=[], repr=False)  # until nothing is left under them
    keys_kept_apart: list[str] = []  # The variables that production was given in place of the keys above.
    tls: TlsChoice | None = None  # Kept, so that a forgotten option does not turn it off.
    production: bool | None = None  # The same. None: an earlier release wrote this file.


@dataclass(frozen=True)
class DataFolder:
    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def log(self, child: str) -> Path:
        return self.path / "logs" / f"{child}.log"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The kernel frees the lock however this process ends, so there is never a stale one."""
        try:
            self.path.mkdir(mode=0o711, parents=True, exist_ok=True)
            self._require_own()
            (self / "logs").mkdir(mode=0o700, exist_ok=True)
            file = (self / "lock").open("a+")
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise StackError(f"Cannot keep data in {self.path}: {cause}. Choose another with --data.") from None
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.seek(0)
                raise StackError(
                    f"GPUyard is already running on the data in {self.path} (process {file.read().strip()}). "
                    "Stop it first, or start a separate one with --data and --port."
                ) from None
            file.truncate(0)
            print(os.getpid(), file=file, flush=True)
            yield

    def _require_own(self) -> None:
        # One start under sudo would leave files that their owner could never open again.
        keys = self / "keys.json"
        if keys.exists() and (owner := keys.stat().st_uid) != os.geteuid():
            raise StackError(
                f"The data in {self.path} belongs to user id {owner}. Start as that user, or choose another --data."
            )

    def load(self) -> Saved:
        path = self / "keys.json"
        try:
            return Saved.model_validate_json(path.read_bytes())
        except ValidationError:
            raise StackError(f"{path} is damaged. Restore it from a backup: it holds this data's keys.") from None
        except FileNotFoundError:
            for server in ("postgres", "redis"):
                if (self / server).exists():
                    raise StackError(
                        f"{self / server} exists, but {path} is missing. If this is GPUyard's data, restore that "
                        "file from a backup. Otherwise choose another folder with --data."
                    ) from None
        return Saved(
            secret_key=secrets.token_urlsafe(50),
            encryption_key=Fernet.generate_key().decode(),
            postgres_password=secrets.token_hex(24),
            redis_password=secrets.token_hex(24),
        )

    def was_production(self) -> bool:
        if (kept := self.load().production) is not None:
            return kept
        settings = self / "stack.env"
        return settings.is_file() and "GPUYARD_TRIAL=0" in settings.read_text(errors="replace").splitlines()

    def save(self, saved: Saved) -> None:
        write_private(self / "keys.json", saved.model_dump_json(indent=2))
