from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from projects.actor import SYSTEM
from projects.errors import Refusal
from projects.trail.chain import verify
from projects.trail.heads import kept_head


class Command(BaseCommand):
    help = "Check that no audit record has been changed, removed or inserted. It writes nothing."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--head", default="", help="A head that an earlier check printed.")
        parser.add_argument("--from", dest="start", type=int, default=1, help="The position to begin at.")

    def handle(self, *args: Any, head: str, start: int | None, **options: Any) -> None:
        checked, faults, last = 0, 0, ""
        while start is not None:
            try:
                verdict = verify(SYSTEM, start=max(start, 1), head=head)
            except Refusal as refusal:
                raise CommandError(str(refusal)) from None
            for finding in verdict.findings:
                self.stdout.write(f"{finding.kind}: {finding.detail}")
            checked, faults = checked + verdict.checked, faults + len(verdict.findings)
            start, last = verdict.next, verdict.head or last
        if faults:
            raise CommandError(f"The audit trail is not intact. Checked {checked:,} records.")
        self.stdout.write(f"The audit trail is intact. Checked {checked:,} records. Its head is {last or 'empty'}")
        if last and not (head or kept_head()):
            self.stdout.write("File storage holds no head, so records cut from the end would not be missed.")
