from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from portal.backup.command import BackupCommand, opened
from portal.backup.places import move_to
from portal.backup.restoring import restore


class Command(BackupCommand):
    help = (
        "Restores a backup, and migrates it to this release. With DATABASE_URL set, it fills that empty database. "
        "Otherwise it makes a data folder for ./run."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")
        parser.add_argument("--data", type=Path, metavar="FOLDER", help="the data folder (default: GPUYARD_DATA_DIR)")
        parser.add_argument(
            "--keep-files", action="store_true", help="file storage is still this pool's: add only what it lacks"
        )
        parser.add_argument(
            "--moving",
            action="store_true",
            help="the pool has not run since the backup was taken: skip no ids, cancel no job and sign nobody out",
        )
        super().add_arguments(parser)

    def handle(self, *args: Any, file: Path, data: Path | None, passphrase_file: Path | None, **options: Any) -> None:
        move_to(data)
        with opened(file, passphrase_file) as backup:
            restore(backup, self.stdout.write, keep_files=options["keep_files"], moving=options["moving"])
        self.stdout.write("Restored. Start GPUyard at its earlier address, and its hosts rejoin by themselves.")
        if not options["moving"]:
            self.stdout.write(
                "All that happened after the backup is forgotten. Revoke again any token, user or host that was "
                "revoked since, and enrol again any host that joined since."
            )
