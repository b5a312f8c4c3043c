import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from portal.backup.command import SOME_LEFT_OUT, BackupCommand, read_passphrase
from portal.backup.making import make_backup
from portal.backup.places import existing_pool, move_to

MIN_PASSPHRASE_CHARS = 12


class Command(BackupCommand):
    help = "Writes the database, the stored files and the keys to one encrypted file. The pool may be running."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("to", metavar="FILE-OR-FOLDER", help="in a folder, the file is named after the time")
        parser.add_argument("--data", type=Path, metavar="FOLDER", help="the data folder (default: GPUYARD_DATA_DIR)")
        super().add_arguments(parser)

    def handle(self, *args: Any, to: str, data: Path | None, passphrase_file: Path | None, **options: Any) -> None:
        move_to(data)
        passphrase, path = read_passphrase(passphrase_file, twice=True), Path(to)
        if len(passphrase) < MIN_PASSPHRASE_CHARS:
            raise CommandError(f"The passphrase needs at least {MIN_PASSPHRASE_CHARS} characters.")
        if path.is_dir() or to.endswith(os.sep):
            path.mkdir(mode=0o700, exist_ok=True)
            path /= f"gpuyard-{datetime.now(UTC):%Y%m%d-%H%M%S}.backup"
        with existing_pool():
            contents = make_backup(path, passphrase, warn=self.stderr.write)
        self.stdout.write(f"Wrote {path}\nIt holds {contents}.")
        self.stdout.write("It holds no volume, data set or checkpoint: back up their storage as you would any other.")
        if contents.unreadable:
            raise CommandError(f"Stored files that it lacks: {contents.unreadable:,}.", returncode=SOME_LEFT_OUT)
