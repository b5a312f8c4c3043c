from argparse import ArgumentTypeError
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import yaml
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.utils import timezone

from scheduler.control.export import policy_document, trace_jobs
from scheduler.inventory.queries import all_gpus_are_simulated, load_pool
from scheduler.sim.traces import write_jobs, write_nodes

FILES = "nodes.csv", "jobs.csv", "policy.yaml"


def moment(text: str) -> datetime:
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a date like 2026-03-01 or 2026-03-01T09:00") from None
    return parsed if parsed.tzinfo else timezone.make_aware(parsed)


class Command(BaseCommand):
    help = "Writes the pool, its jobs and its policy as a trace for `simulate`."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--out", metavar="FOLDER", type=Path, required=True, help=f"gets {', '.join(FILES)}")
        parser.add_argument("--from", dest="start", metavar="DATE", type=moment, help="30 days before --to by default")
        parser.add_argument("--to", dest="end", metavar="DATE", type=moment, help="left out; now by default")
        parser.add_argument(
            "--pool", choices=["real", "simulated"], help="real by default, unless every GPU is simulated"
        )

    def handle(self, *args: Any, out: Path, pool: str | None, **options: Any) -> None:
        end = options["end"] or timezone.now()
        start = options["start"] or end - timedelta(days=30)
        if end <= start:
            raise CommandError("--to is not after --from.")
        if taken := [name for name in FILES if (out / name).exists()]:
            raise CommandError(f"{out / taken[0]} exists. Name another folder with --out.")
        nodes = load_pool()
        simulated = pool == "simulated" if pool else all_gpus_are_simulated(nodes)
        kind = "simulated" if simulated else "real"
        nodes = tuple(node for node in nodes if node.simulated == simulated)
        jobs = sorted(trace_jobs(start, end, simulated=simulated), key=lambda job: job.request.submitted_s)
        if not (nodes and jobs):
            raise CommandError(f"No job that was submitted from {start:%F} to {end:%F} has run on {kind} nodes.")
        try:
            out.mkdir(parents=True, exist_ok=True)
            with open(out / "nodes.csv", "w", newline="", encoding="utf-8") as file:
                write_nodes(file, nodes)
            with open(out / "jobs.csv", "w", newline="", encoding="utf-8") as file:
                write_jobs(file, jobs)
            (out / "policy.yaml").write_text(yaml.safe_dump(policy_document(nodes, start), sort_keys=False))
        except OSError as error:
            raise CommandError(f"{out}: cannot be written: {error.strerror}") from None
        self.stdout.write(f"Wrote {len(nodes):,} {kind} nodes and {len(jobs):,} attempts to {out}.")
