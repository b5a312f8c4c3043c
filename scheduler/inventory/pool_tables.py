"""The rows that the pool is made of, in one statement that sends them only if they have changed."""

from functools import cache
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import BooleanField, ExpressionWrapper, QuerySet

from projects.sql.digests import digest_of_rows
from projects.sql.running import run
from scheduler.inventory.models import USABLE, Device, Node, takes_jobs
from scheduler.inventory.reach import told_paths, ways_to_storages

_LOADS = """c0, c1 -> 'cpu_load',
  (SELECT json_agg(json_build_array(it -> 'uuid', it -> 'utilisation')) FROM jsonb_array_elements(c1 -> 'gpus') it)"""


class NodeRow(NamedTuple):
    name: str
    id: int
    agent: int
    agent__cluster__name: str
    runtime: str
    cpu_milli: int
    memory_mib: int
    cuda_version: str
    driver_version: str
    door: str
    filters_traffic: bool
    volume_features: list[str]
    rack: str
    fabric: str
    links: list[list[str]]
    degraded: bool
    others: dict[str, Any]
    is_open: bool


class Tables(NamedTuple):
    nodes: list[Any]
    devices: list[Any]
    ways: list[Any]
    told: list[Any]
    loads: list[Any]


def read_tables(*, unless: str, watch_loads: bool) -> tuple[str, Tables | None]:
    """Their digest, and the rows unless that is the one given."""
    [(digest, tables)] = run(_statement(watch_loads), unless)
    return digest, tables and Tables(*(rows or [] for rows in tables))


@cache
def _statement(watch_loads: bool) -> str:
    nodes = Node.objects.filter(retired=False).order_by()
    devices = Device.objects.filter(present=True, node__retired=False).order_by()
    usable, is_open = (ExpressionWrapper(it, BooleanField()) for it in (USABLE, takes_jobs()))
    # Each with its number of columns, and its order.
    tables: dict[str, tuple[QuerySet[Any, Any], int, str]] = {
        "nodes": (nodes.annotate(is_open=is_open).values_list(*NodeRow._fields), len(NodeRow._fields), "c0"),
        "devices": (
            devices.values_list("node", "index", "uuid", "model", "memory_mib", "mig_profile", usable, "numa"),
            8,
            "c0, c1, c2",
        ),
        "ways": (ways_to_storages(), 5, "c0"),
        "told": (told_paths(), 2, "c0"),
        "loads": (nodes.values_list("id", "telemetry"), 2, "c0"),
    }
    values: list[Any] = []
    parts, sums, lists = [], [], []
    for name, (rows, width, order) in tables.items():
        sql, own = rows.query.sql_with_params()
        columns = ", ".join(f"c{number}" for number in range(width))
        parts.append(f"{name} ({columns}) AS NOT MATERIALIZED ({sql})")
        values += own
        if name != "loads" or watch_loads:
            sums.append(f"(SELECT {digest_of_rows(columns)} FROM {name})")
        shown = _LOADS if name == "loads" else columns
        lists.append(f"(SELECT json_agg(json_build_array({shown}) ORDER BY {order}) FROM {name})")
    parts.append(f"mark AS MATERIALIZED (SELECT concat_ws(' ', {', '.join(sums)}) AS digest)")
    wanted = f"CASE WHEN digest <> $1 THEN json_build_array({', '.join(lists)}) END"
    return connection.ops.compose_sql(f"WITH {', '.join(parts)} SELECT digest, {wanted} FROM mark", values)  # type: ignore[attr-defined]
