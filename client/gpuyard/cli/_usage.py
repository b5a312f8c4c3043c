import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from gpuyard import CostReport, Usage
from gpuyard._files import replacing
from gpuyard.cli import _options, _words
from gpuyard.cli._terminal import Cell, note, print_json, table

_GROUPINGS = ["team", "project", "user", "gpu-model", "scenario", "job"]


@click.command()
@_options.project_filter
@click.option("--from", "start", metavar="DATE", help="Such as 2026-03-01; the start of this month by default.")
@click.option("--to", "end", metavar="DATE", help="The end of the period.")
@click.option("--team", metavar="SLUG", help="Only this team.")
@click.option("--user", metavar="NAME", help="Only this user.")
@click.option("--gpu-model", metavar="MODEL", help="Only jobs on this model.")
@click.option("--scenario", metavar="NAME", help="Only this scenario.")
@click.option("--job", "reference", metavar="ID", type=_options.JobId(), help="Only this job.")
@click.option("--simulated/--real", default=None, help="Only simulated jobs, or only real ones.")
@click.option("--by", type=click.Choice(_GROUPINGS), help="A row for each of these, the dearest first.")
@click.option("--format", "form", type=click.Choice(["csv", "json", "focus"]), help="Export every line, or every row.")
@click.option("--month", metavar="YYYY-MM", help="Export what this month's statements bill.")
@click.option("-o", "--output", metavar="FILE", type=click.Path(dir_okay=False, path_type=Path), help="Export to it.")
@_options.json_option
@_options.config_option
def usage(by: str | None, form: str | None, month: str | None, output: Path | None, as_json: bool, **only: Any) -> None:
    """Show or export what your projects have used, and its cost."""
    client, by = _options.connect(), by and by.replace("-", "_")
    if form or month or output:
        if as_json and form not in (None, "json"):
            raise click.UsageError(f"Give --json or --format {form}, not both.")
        form = form or ("json" if as_json or (output and output.suffix == ".json") else "csv")
        save_export(client.export_usage(form, by=by, month=month, **only), output)
    elif as_json:
        print_json((client.cost_report(by, **only) if by else client.usage(**only)).raw)
    elif by:
        _show_report(client.cost_report(by, **only), by)
    else:
        _show_usage(client.usage(**only), only["project"])


def save_export(pieces: Iterator[bytes], output: Path | None) -> None:
    if output is None:
        sys.stdout.buffer.writelines(pieces)
    elif output.exists() and not output.is_file():  # A pipe or a device must not be replaced.
        with output.open("wb") as stream:
            stream.writelines(pieces)
    else:
        try:
            with replacing(output) as draft:
                draft.writelines(pieces)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(output)) from error  # The draft's name would mean nothing.


def _show_usage(used: Usage, project: str | None) -> None:
    def amount(key: str, per: int = 1) -> str | None:
        return f"{used.raw[key] / per:,.3f}" if used.raw.get(key) else None

    facts = {
        "Project": project or "all that you can see",
        "From": used.raw.get("from"),
        "To": used.raw.get("to"),
        "Cost": _words.money(used.cost, used.currency),
        "GPU hours": f"{used.gpu_seconds / 3600:,.3f}",
        "CPU hours": f"{used.cpu_hours:,.3f}",
        "Memory GiB hours": f"{used.ram_gib_hours:,.3f}",
        "Idle GPU hours": amount("idle_gpu_seconds", 3600),
        "GPU hours with no rate": amount("unpriced_gpu_seconds", 3600),
        "Storage GiB hours": amount("storage_gib_hours"),
        "Egress GiB": amount("egress_gib"),
        "Energy kWh": amount("energy_kwh"),
    }
    table([], [(Cell(label, "dim"), value) for label, value in facts.items() if value])


def _show_report(report: CostReport, by: str) -> None:
    rows = [
        (
            f"{group.key} {group.name}" if by == "job" and group.key != group.name else group.name or "Total",
            _words.money(group.cost, report.currency),
            _words.money(group.simulated_cost, report.currency) if group.simulated_cost else None,
            f"{group.gpu_seconds / 3600:,.2f}" + (" (some with no rate)" if group.unpriced_gpu_seconds else ""),
            _words.money(group.idle_cost, report.currency) if group.idle_cost else None,
        )
        for group in ((*report.results, report.total) if report.results else ())
    ]
    header = [by.replace("_", " ").upper(), "COST", "OF THAT SIMULATED", "GPU HOURS", "PAID WHILE IDLE"]
    table(header, rows, empty="Nothing was charged in this period.")
    if report.raw["next"]:
        note(f"These are the dearest {len(report.results)}. `--format csv` gives them all.")
    if rows and report.forecast is not None:
        note(f"At the last week's pace, the period ends at {_words.money(report.forecast, report.currency)}.")
