import shlex
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from portal.backup.archive import Entry
from portal.backup.command import SOME_LEFT_OUT, BackupCommand, opened
from portal.backup.contents import check_whole
from portal.roles.schema import later_migrations


class Command(BackupCommand):
    help = "Reads a whole backup, and checks it against its checksums. It needs no database, and writes nothing."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")
        shown = parser.add_mutually_exclusive_group()
        shown.add_argument("--list", action="store_true", help="print each entry's SHA-256, size and name")
        shown.add_argument("--keys", action="store_true", help="print only the pool's keys, as settings")
        super().add_arguments(parser)

    def handle(self, *args: Any, file: Path, passphrase_file: Path | None, **options: Any) -> None:
        def note(entry: Entry) -> None:
            if options["list"]:
                self.stdout.write(f"{entry.sha256} {entry.size:>13} {entry.name}")

        with opened(file, passphrase_file) as backup:
            contents = check_whole(backup, note)
        if options["keys"]:
            self.stdout.write("\n".join(f"{name}={shlex.quote(value)}" for name, value in contents.keys.items()))
            return
        self.stdout.write(f"The backup is whole. It holds {contents}.")
        if later_migrations(contents.manifest.migrations):
            self.stdout.write("It is of a newer release than this one, which cannot restore it.")
        if contents.unreadable:
            message = f"Stored files that could not be read when it was made: {contents.unreadable:,}."
            raise CommandError(message, returncode=SOME_LEFT_OUT)
