from decimal import Decimal
from typing import Any

import click

from gpuyard.cli import _options
from gpuyard.cli._terminal import can_ask, note, print_json, table

_COSTS = ("used", "held_idle", "unallocated", "total", "recovered")


@click.command()
@click.option("--from", "start", metavar="DATE", help="Such as 2026-03-01; the start of this month by default.")
@click.option("--to", "end", metavar="DATE", help="The end of the period.")
@click.option(
    "--target", metavar="PERCENT", type=int, help="The utilisation that suggested rates assume; 70 by default."
)
@_options.json_option
@_options.config_option
def fleet(as_json: bool, **period: Any) -> None:
    """Show what the hardware really costs (operators)."""
    report = _options.connect().fleet_report(**period)
    if as_json:
        print_json(report)
        return
    kinds = [*report["kinds"], {"name": f"Total, {report['currency']}", "figures": report["fleet"]}]
    rows = [
        (
            kind["name"],
            *(f"{Decimal(kind['figures'][name]):,.2f}" for name in _COSTS),
            *(kind.get(name) and f"{Decimal(kind[name]):,.4f}" for name in ("suggested_rate", "present_rate")),
        )
        for kind in kinds
    ]
    header = ["KIND", "USED", "HELD IDLE", "UNALLOCATED", "TRUE COST", "RECOVERED", "SUGGESTED RATE", "PRESENT RATE"]
    table(header, rows if report["kinds"] else [], empty="No hardware is listed. See `gpuyard import-list --help`.")
    for caveat in report["caveats"]:
        note(caveat, "yellow")


@click.command("import-list")
@click.argument("kind", type=click.Choice(["hardware", "rates"]))
@click.argument("file")
@click.option("--decimal-mark", type=click.Choice(["point", "comma"]), help="Settles a number such as 1.234.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="Settles a date such as 01/02/2026.")
@click.option("--life-unit", type=click.Choice(["months", "years"]), help="Settles a useful life such as 5.")
@click.option("-y", "--yes", is_flag=True, help="Apply it without asking. Otherwise a script gets only the preview.")
@_options.json_option
@_options.config_option
def import_list(kind: str, file: str, yes: bool, as_json: bool, **answers: Any) -> None:
    """Import a hardware or rate list from CSV (operators)."""
    client = _options.connect()
    reply = client.import_list(kind, file, preview=not yes, **answers)
    if as_json:
        print_json(reply)
        return
    columns = [name for name in reply["rows"][0]["values"] if any(row["values"][name] for row in reply["rows"])]
    rows = [(row["line"], row["change"], *(row["values"][name] for name in columns)) for row in reply["rows"]]
    table(["LINE", "CHANGE", *map(str.upper, columns)], rows)
    if reply["ignored_columns"]:
        note(f"These columns are not known, and are passed over: {', '.join(reply['ignored_columns'])}.", "yellow")
    if not yes and can_ask() and click.confirm("Import it?", err=True):
        reply = client.import_list(kind, file, **answers)
    note("Imported." if reply["applied"] else "Nothing has changed. Add --yes to import it.")
