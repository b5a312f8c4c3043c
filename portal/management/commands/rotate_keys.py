from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser

from portal.local.rekeying import SOME_UNREADABLE
from portal.rotation.items import ABSENT, PLAIN, UNKNOWN
from portal.rotation.rotating import Census, rotate, take_census
from projects.errors import Refusal
from projects.sealing.keys import all_keys


class Command(BaseCommand):
    help = (
        "Encrypts all that is stored under the first of GPUYARD_ENCRYPTION_KEYS, and says which keys can go. "
        "It may run beside the server, and after an interruption it goes on with what is left."
    )
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--check", action="store_true", help="change nothing, and only say what each key holds")

    def handle(self, *args: Any, check: bool, **options: Any) -> None:
        try:
            census = take_census() if check else rotate(self.stdout.write)
        except (Refusal, ImproperlyConfigured) as error:
            raise CommandError(str(error)) from None
        except OSError as error:
            raise CommandError(f"{error}. Nothing is lost: mend that, and run this again.") from None
        self._report(census)

    def _report(self, census: Census) -> None:
        first, *older = dict.fromkeys(key.id for key in all_keys())

        def held(key_id: str) -> str:
            count = census.counts[key_id]
            return f"{count:,} things, such as {census.examples[key_id]}" if count > 1 else census.examples[key_id]

        self.stdout.write(f"Key 1 ({first}) encrypts. Things under it: {census.counts[first]:,}.")
        for place, key_id in enumerate(older, 2):
            verdict = f"is still needed for {held(key_id)}" if census.counts[key_id] else "can go"
            self.stdout.write(f"Key {place} ({key_id}) {verdict}.")
        if census.counts[PLAIN]:
            self.stdout.write(f"Still in plain: {held(PLAIN)}.")
        if census.counts[ABSENT]:
            self.stdout.write(f"Not found: {held(ABSENT)}. If a disk is not mounted, keep the keys and run this again.")
        if missing := sorted(census.counts.keys() - {first, *older, PLAIN, ABSENT}):
            for key_id in missing:
                which = "A key" if key_id == UNKNOWN else f"The key {key_id}"
                self.stdout.write(f"{which} that GPUYARD_ENCRYPTION_KEYS lacks is needed for {held(key_id)}.")
        if any(census.counts[key_id] for key_id in (*older, PLAIN)):
            raise CommandError(
                "Not everything is under the first key. Run `rotate_keys`; what it then leaves is damaged, "
                "and needs a backup."
            )
        if missing:
            message = "Some things cannot be opened, and are left as they are. Add their key, and run this again."
            raise CommandError(message, returncode=SOME_UNREADABLE)
        if older:
            self.stdout.write("Keep a copy of an old key for as long as you keep backups from its time.")
