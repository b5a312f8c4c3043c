import json
from argparse import ArgumentTypeError
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.utils import timezone

from portal.verifying.verdict import CLOCK_SLACK_S, PATIENCE_S, Verdict, verify_pool
from scheduler.jobs.units import parse_duration_s

DAMAGED, NOT_CHECKED = 1, 2
_MOST_NAMES = 10


class Command(BaseCommand):
    help = (
        "Check that every job ended once, no GPU was held twice, logs are whole, the ledger equals the claims and "
        "nothing is left over. It writes nothing. It exits with 1 on a finding, and with 2 if it could not check."
    )
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("--since", type=_moment, help="Leave out jobs that ended earlier: an age such as 24h, a date or a time.")
        add("--quick", action="store_true", help="Check logs by their numbers, without opening them.")
        add("--idle", action="store_true", help="Also report each job that has not ended.")
        add("--json", action="store_true", dest="as_json", help="Print one JSON object.")
        seconds: dict[str, Any] = {"type": _seconds, "metavar": "SECONDS"}
        add("--patience", default=PATIENCE_S, help="How long a host gets to remove a container (75).", **seconds)
        add("--clock-slack", default=CLOCK_SLACK_S, help="How far the servers' clocks may differ (1).", **seconds)

    def handle(self, *args: Any, **options: Any) -> None:
        try:
            verdict = verify_pool(
                since=options["since"],
                idle=options["idle"],
                open_logs=not options["quick"],
                clock_slack_s=options["clock_slack"],
                patience_s=options["patience"],
            )
        except Exception as error:  # The database, a key or file storage. None of them may pass for a finding.
            raise CommandError(f"The pool could not be checked. {error}", returncode=NOT_CHECKED) from error
        if options["as_json"]:
            self.stdout.write(json.dumps(verdict.as_json(), indent=2))
        else:
            self._describe(verdict)
        if verdict.counts:
            raise CommandError(f"The pool is not sound. Findings: {verdict.counts.total():,}.", returncode=DAMAGED)

    def _describe(self, verdict: Verdict) -> None:
        say = self.stdout.write
        for kind, count in verdict.counts.items():
            shown = [finding for finding in verdict.findings if finding.kind == kind]
            say(f"{kind.code} ({count:,})")
            for finding in shown:
                say(f"  {finding.subject}  {finding.detail}")
            if count > len(shown):
                say(f"  and {count - len(shown):,} more")
            say(f"  What to do: {kind.advice}\n\n")
        tally = "Checked {jobs:,} jobs, {gpus:,} GPUs, {log_lines:,} log lines and the containers of {nodes:,} nodes."
        say(tally.format_map(verdict.checked))
        if names := verdict.unheard_nodes:
            more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
            say(
                f"No word on the containers of {', '.join(names[:_MOST_NAMES])}{more}. Only a Docker host that is in "
                "touch and has a current agent lists them."
            )
        if not verdict.counts:
            say("The pool is sound.")


def _moment(text: str) -> datetime:
    with suppress(ValueError):
        return timezone.now() - timedelta(seconds=parse_duration_s(text))
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is neither an age such as 24h nor a time such as 2026-01-31T06:00") from None
    moment = moment if moment.tzinfo else timezone.make_aware(moment)
    if moment > timezone.now():
        raise ArgumentTypeError(f"{text!r} is in the future")
    return moment


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (seconds := float(text)) <= 3600:
            return seconds
    raise ArgumentTypeError(f"{text!r} is not a number of seconds from 0 to 3600")
