"""The control plane's own processes."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily

from portal.metrics.families import gauge
from portal.roles import roster
from portal.roles.models import Role


def process_metrics() -> Iterator[GaugeMetricFamily]:
    entries = roster.processes()
    live = [it for it in entries if it.state != roster.GONE]
    # A role that nobody runs counts 0, so that a rule can fire on it.
    counts = {(role, state): 0 for role in Role.values for state in roster.states_of(role)}
    counts |= Counter((it.role, it.state) for it in live)
    yield gauge("processes", "Processes of the control plane that are alive.", "role state", counts)
    leaders = {(it.role, it.process.host): 1 for it in live if it.state == roster.LEADS}
    yield gauge("leader_info", "Where each role's leader runs.", "role host", leaders)
    clocks = {(it.process.host,): it.process.clock_ahead_s for it in live if it.process.clock_ahead_s is not None}
    yield gauge("clock_ahead_seconds", "How far a machine's clock is ahead of the database's.", "host", clocks)
    files = {(it.process.host,): bool(it.process.store) for it in live if it.process.store is not None}
    yield gauge("files_up", "Whether a machine can use file storage.", "host", files)
    stores = {(): len(roster.stores(entries))}
    yield gauge("file_stores", "File storages in use. More than one is a fault of the settings.", "", stores)
