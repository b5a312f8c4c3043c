"""Alerts, and their rules. Values go to the server as typed."""

from collections.abc import Sequence
from typing import Any

import click

from gpuyard import Alert, AlertRule
from gpuyard._units import duration
from gpuyard.cli import _options, _words
from gpuyard.cli._terminal import note, print_json, table

_alert_argument = click.argument("alert_id", metavar="ID", type=click.IntRange(1, 2**63 - 1))


@click.group(cls=_options.ShowsByDefault)
def alerts() -> None:
    """List alerts, and answer them. Operators also set their rules."""


@alerts.command("list")
@click.option("--all", "with_resolved", is_flag=True, help="Also those that are resolved.")
@click.option("--kind", metavar="KIND", help="Only this kind, such as node_lost.")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True, help="At most so many.")
@_options.json_option
@_options.config_option
def list_alerts(with_resolved: bool, kind: str | None, limit: int, as_json: bool) -> None:
    """List the alerts that fire, the newest first."""
    found = _options.connect().alerts(state=None if with_resolved else "firing", kind=kind, limit=limit)
    if as_json:
        print_json([alert.raw for alert in found])
        return
    rows = [[it.id, it.severity, _state(it), _words.ago(it.fired_at), it.title] for it in found]
    table(["ID", "SEVERITY", "STATE", "FIRED", "ALERT"], rows, empty="None." if with_resolved else "Nothing is firing.")


@alerts.command("show")
@_alert_argument
@_options.json_option
@_options.config_option
def show_alert(alert_id: int, as_json: bool) -> None:
    """Show an alert, and what to do about it."""
    _print_alert(_options.connect().alert(alert_id), as_json)


@alerts.command("ack")
@_alert_argument
@_options.json_option
@_options.config_option
def acknowledge(alert_id: int, as_json: bool) -> None:
    """Say that you have an alert in hand."""
    _print_alert(_options.connect().acknowledge_alert(alert_id), as_json)


@alerts.command("silence")
@_alert_argument
@click.argument("length", metavar="TIME")
@_options.json_option
@_options.config_option
def silence(alert_id: int, length: str, as_json: bool) -> None:
    """Send no news of an alert's subject for a time, such as 8h. 0 ends that."""
    _print_alert(_options.connect().silence_alert(alert_id, length), as_json)


@alerts.command("rules")
@_options.json_option
@_options.config_option
def list_rules(as_json: bool) -> None:
    """List each kind's terms."""
    found = _options.connect().alert_rules()
    if as_json:
        print_json([rule.raw for rule in found])
    else:
        _print_rules(found)


@alerts.command("set")
@click.argument("kind")
@click.option("--on/--off", "enabled", default=None, help="Whether it is watched.")
@click.option("--threshold", metavar="N", help="In the unit that `gpuyard alerts rules` shows.")
@click.option("--fires-after", "for_s", metavar="TIME", help="For how long the condition must hold.")
@click.option("--resolves-after", "clear_s", metavar="TIME", help="For how long it must be gone.")
@_options.json_option
@_options.config_option
def set_rule(kind: str, as_json: bool, **options: Any) -> None:
    """Change a kind's terms."""
    rule = _options.connect().change_alert_rule(kind, **_options.require_changes(_options.changes(options)))
    if as_json:
        print_json(rule.raw)
    else:
        _print_rules([rule])


def _state(alert: Alert) -> str:
    marks = [
        alert.state,
        alert.acknowledged_by and f"in {alert.acknowledged_by}'s hands",
        alert.silenced and "silenced",
    ]
    return ", ".join(mark for mark in marks if mark)


def _print_alert(alert: Alert, as_json: bool) -> None:
    if as_json:
        print_json(alert.raw)
        return
    table(["ID", "STATE", "FIRED", "ALERT"], [[alert.id, _state(alert), _words.minute(alert.fired_at), alert.title]])
    note(f"{alert.detail}\n{alert.advice}")


def _print_rules(rules: Sequence[AlertRule]) -> None:
    rows = [
        [
            rule.kind,
            "on" if rule.enabled else "off",
            None if rule.threshold is None else f"{rule.threshold:.10g} {rule.unit}",
            duration(rule.for_s),
            duration(rule.clear_s),
        ]
        for rule in rules
    ]
    table(["KIND", "STATE", "THRESHOLD", "FIRES AFTER", "RESOLVES AFTER"], rows)
