from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import connection
from django.template.defaultfilters import filesizeformat

from portal.config.keeping import VARIABLES, days_by_part
from portal.retention.sweep import Tally, sweep
from projects.models import Project
from scheduler.jobs.discarding import files_are_held, remove_discarded
from scheduler.jobs.expiry import Part, periods
from scheduler.jobs.models import Attempt, Claim, Job, JobEvent, JobLog, Member, Task
from scheduler.jobs.remains import DiscardedFile

_NOUNS = {Part.LOG: "logs", Part.OUTPUTS: "outputs", Part.UPLOAD: "uploads", Part.JOB: "jobs"}
_PROJECTS_SHOWN = 10


class Command(BaseCommand):
    help = "Show what retention would delete now, and how much space that frees. It deletes only with --delete."

    def add_arguments(self, parser: CommandParser) -> None:
        for part, noun in _NOUNS.items():
            parser.add_argument(f"--{noun}", metavar="DAYS", help=f"Try this in the place of {VARIABLES[part]}.")
        parser.add_argument("--delete", action="store_true", help="Apply the settings now, and remove files at once.")

    def handle(self, *args: Any, delete: bool, **options: Any) -> None:
        tried = {VARIABLES[part]: options[noun] for part, noun in _NOUNS.items() if options[noun] is not None}
        if tried and delete:
            raise CommandError("--delete applies only the settings, since those are what users have been told.")
        in_force = {VARIABLES[part]: str(days) for part, days in settings.GPUYARD_KEEP_DAYS.items()}
        try:
            kept = periods(days_by_part(in_force | tried))
        except ImproperlyConfigured as error:
            raise CommandError(str(error)) from None
        row_bytes = _bytes_per_job() if Part.JOB in kept else 0
        tallies: dict[Part, Tally] = defaultdict(Tally)
        for batch in sweep(kept, delete=delete):
            tallies[batch.part].add(batch)
        for project_id, count in tallies[Part.JOB].counts.items():
            tallies[Part.JOB].sizes[project_id] = count * row_bytes
        self._show(kept, tallies, "Deleted" if delete else "Would go")
        if delete:
            self.stdout.write(f"\nRemoved {remove_discarded(at_once=True):,} files and folders from storage.")
            if (left := DiscardedFile.objects.count()) and files_are_held():
                self.stdout.write(f"{left:,} stay for now, as a backup is being made. They are removed after it.")
            elif left:
                raise CommandError(f"{left:,} could not be removed, for the reasons above. They will be tried again.")
        elif kept:
            self.stdout.write("\nNothing was deleted.")
        else:
            self.stdout.write("\nEverything is kept for ever. See what a period would free, as with --logs 90.")

    def _show(self, kept: Mapping[Part, int], tallies: Mapping[Part, Tally], verb: str) -> None:
        self.stdout.write(f"{'':<8}{'Kept for':>12}{verb:>12}{'Size':>12}{'Still needed':>15}")
        sizes: Counter[int] = Counter()
        for part, noun in _NOUNS.items():
            tally, period = tallies[part], f"{kept[part]:,} days" if part in kept else "ever"
            figures = f"{tally.counts.total():>12,}{_size(tally.sizes.total()):>12}{tally.spared:>15,}"
            self.stdout.write(f"{noun.capitalize():<8}{period:>12}{figures if part in kept else ''}")
            sizes.update(tally.sizes)
        if largest := sizes.most_common(_PROJECTS_SHOWN):
            slugs = dict(Project.objects.values_list("id", "slug"))
            shares = ", ".join(f"{slugs[project_id]} {_size(size)}" for project_id, size in largest)
            self.stdout.write(f"\nIn all {_size(sizes.total())}. The largest parts: {shares}.")


def _bytes_per_job() -> int:
    tables = [model._meta.db_table for model in (Job, Task, Attempt, Member, Claim, JobEvent, JobLog)]
    with connection.cursor() as cursor:
        cursor.execute("SELECT sum(pg_total_relation_size(name::regclass)) FROM unnest(%s::text[]) name", [tables])
        return int(cursor.fetchone()[0]) // max(Job.objects.count(), 1)


def _size(size: int) -> str:
    return filesizeformat(size).replace("\xa0", " ")
