"""What the commands for backups share: the passphrase, and how a failure is told."""

import getpass
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import Error as DatabaseError

from portal.backup.archive import Reader
from portal.backup.errors import BackupError
from portal.local.errors import StackError
from portal.roles.options import RoleError
from projects.errors import Refusal

VARIABLE = "GPUYARD_BACKUP_PASSPHRASE"
SOME_LEFT_OUT = 3  # An exit status: the backup is good, but lacks stored files that could not be read.


class BackupCommand(BaseCommand):
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--passphrase-file", type=Path, metavar="FILE", help=f"holds the passphrase (default: {VARIABLE}, or ask)"
        )

    def execute(self, *args: Any, **options: Any) -> Any:
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it tidies up as after Ctrl-C.
        try:
            return super().execute(*args, **options)
        except (BackupError, StackError, RoleError, Refusal, ImproperlyConfigured) as error:
            raise CommandError(str(error)) from None
        except DatabaseError as error:
            raise CommandError(f"The database failed: {' '.join(str(error).split())}") from None
        except OSError as error:
            raise CommandError(_described(error)) from None
        except KeyboardInterrupt:
            raise CommandError("Interrupted.", returncode=130) from None
        finally:
            signal.signal(signal.SIGTERM, before)


def _described(error: OSError) -> str:
    if not error.filename:
        return str(error)
    cause = f"{error.filename}: {error.strerror}."
    if isinstance(error, PermissionError) and (uid := os.geteuid()):
        # Root starts an install's commands, and does not expect to be refused.
        return f"{cause} This runs as the user {psutil.Process().username()} (id {uid}), who needs access to it."
    return cause


def read_passphrase(file: Path | None, *, twice: bool = False) -> str:
    """Without the spaces and line ends around it, however it is given."""
    if file:
        return os.fsdecode(file.read_bytes()).strip().removeprefix("\ufeff")
    if given := os.environ.get(VARIABLE, "").strip():
        return given
    if not sys.stdin.isatty():
        raise BackupError(
            f"A backup holds the pool's keys, so it has a passphrase. Give --passphrase-file or {VARIABLE}."
        )
    typed = getpass.getpass("Passphrase: ").strip()
    if twice and getpass.getpass("The same again: ").strip() != typed:
        raise BackupError("The two passphrases differ.")
    return typed


@contextmanager
def opened(path: Path, passphrase_file: Path | None) -> Iterator[Reader]:
    with path.open("rb") as file:
        if not file.seekable():
            raise BackupError("A backup is read more than once, so it cannot come through a pipe. Give its file.")
        yield Reader(file, read_passphrase(passphrase_file))
