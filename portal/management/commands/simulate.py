import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

from django.core.management.base import BaseCommand, CommandError, CommandParser

from scheduler.sim.forecasts import Forecaster
from scheduler.sim.policies import POLICIES, load_rules
from scheduler.sim.replay import Outcome, replay
from scheduler.sim.report import printable, summary
from scheduler.sim.traces import TraceError, read_jobs, read_nodes, write_forecasts, write_schedule

MAX_LEFT_OUT_SHOWN = 100
FORECAST_EVERY = 20


class Command(BaseCommand):
    help = "Replays a trace through the scheduler, and prints waits and utilisation. It needs no database."
    requires_system_checks = []
    suppressed_base_arguments = {"--settings", "--pythonpath", "--no-color", "--force-color", "--version"}

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--nodes", metavar="FILE", type=Path, required=True, help="the node list")
        parser.add_argument("--jobs", metavar="FILE", type=Path, required=True, help="the job list")
        parser.add_argument("--out", metavar="FILE", type=Path, required=True, help="where to write the schedule")
        parser.add_argument(
            "--policy", metavar="NAME", default="default", help=f"{', '.join(POLICIES)}, or a policy file in YAML"
        )
        parser.add_argument("--no-queue", action="store_true", help="start each job as it arrives, or drop it")
        parser.add_argument("--forecasts", metavar="FILE", type=Path, help="where to write forecasts of starts")
        parser.add_argument(
            "--forecast-every", metavar="N", type=int, help=f"forecast every Nth job; {FORECAST_EVERY} by default"
        )
        parser.add_argument(
            "--as-quotes", action="store_true", help="forecast each job just before it is submitted, as a quote does"
        )

    def handle(self, *args: Any, **options: Any) -> None:
        out, queue = options["out"], not options["no_queue"]
        inputs = [options["nodes"], options["jobs"], Path(options["policy"])]
        _check_destination("--out", out, inputs)
        _check_forecasts(options, inputs)
        try:
            nodes = read_nodes(options["nodes"])
            models = frozenset(gpu.model for node in nodes for gpu in node.gpus)
            rules = load_rules(options["policy"], models, frozenset(node.cluster for node in nodes))
            jobs = read_jobs(options["jobs"])
        except TraceError as error:
            raise CommandError(printable(str(error))) from None
        for name in sorted(rules.projects.keys() - {job.request.project for job in jobs}):
            self.stderr.write(printable(f"The policy names the project {name}, which has no job in the trace."))

        forecaster = None
        if options["forecasts"]:
            every = options["forecast_every"] or FORECAST_EVERY
            forecaster = Forecaster(rules.policy, every, quoted=options["as_quotes"])
        outcome = replay(nodes, jobs, rules, queue=queue, forecaster=forecaster)
        _write(out, lambda file: write_schedule(file, [*outcome.before_moves, *outcome.scheduled]))
        if forecaster:
            _write(options["forecasts"], lambda file: write_forecasts(file, jobs, forecaster.foreseen))
        self._report_left_out(outcome, everything=options["verbosity"] > 1)
        encoding = getattr(self.stdout, "encoding", None) or "utf-8"
        report = "\n".join(summary(nodes, outcome, queue=queue, gpu_prices=rules.gpu_prices))
        self.stdout.write(report.encode(encoding, "replace").decode(encoding))

    def _report_left_out(self, outcome: Outcome, *, everything: bool) -> None:
        shown = outcome.left_out if everything else outcome.left_out[:MAX_LEFT_OUT_SHOWN]
        for job, reason in shown:
            self.stderr.write(printable(f"Job {job.name} can never run, and is left out: {reason}."))
        if more := len(outcome.left_out) - len(shown):
            self.stderr.write(f"{more:,} more are left out; --verbosity 2 lists them all.")


def _write(path: Path, fill: Callable[[TextIO], None]) -> None:
    content = io.StringIO()
    fill(content)
    try:
        path.write_text(content.getvalue(), encoding="utf-8")
    except OSError as error:
        raise CommandError(f"{path}: cannot be written: {error.strerror}") from None


def _check_forecasts(options: dict[str, Any], inputs: list[Path]) -> None:
    path, every = options["forecasts"], options["forecast_every"]
    if path is None:
        if every is not None or options["as_quotes"]:
            raise CommandError("--forecast-every and --as-quotes need --forecasts FILE")
        return
    if every is not None and every < 1:
        raise CommandError(f"--forecast-every is {every}; it must be at least 1")
    if options["no_queue"]:
        raise CommandError("with --no-queue no job waits, so there is nothing for --forecasts to forecast")
    _check_destination("--forecasts", path, inputs)
    if path.resolve() == options["out"].resolve():
        raise CommandError(f"{path}: --forecasts and --out name the same file")


def _check_destination(option: str, out: Path, inputs: list[Path]) -> None:
    """Before the replay, which may take minutes."""
    if out.is_dir() or not out.parent.is_dir():
        raise CommandError(f"{out}: {option} must name a file in a folder that exists")
    if out.is_file() and any(path.exists() and out.samefile(path) for path in inputs):
        raise CommandError(f"{out}: {option} would overwrite an input")
