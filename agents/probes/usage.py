"""What one member's processes have used, from the kernel. The engine's own statistics take a second for each."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from agents.probes.host import CGROUP_ROOT, text_of
from agents.protocol import TUNNEL_INTERFACE

_INTERFACE = re.compile(r"^ *(\S{1,15}): *([0-9]{1,16})(?: +[0-9]+){7} +([0-9]{1,16}) ", re.MULTILINE)


@dataclass(frozen=True)
class Usage:
    pids: frozenset[int]
    cpu_s: float | None = None
    memory_bytes: int | None = None
    received_bytes: int | None = None
    sent_bytes: int | None = None
    egress_bytes: int | None = None


@dataclass(frozen=True)
class Holding:
    """A member that has not ended. Its usage is None while its processes cannot be found."""

    gpus: list[str]
    usage: Usage | None


def container_usage(
    container_id: str, pid: int, own_network: bool, proc: Path = Path("/proc"), root: Path = CGROUP_ROOT
) -> Usage | None:
    groups: dict[str, Path] = {}
    for line in text_of(proc / str(pid) / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        # Without this, a process id that is stale or from another namespace would show a stranger's use.
        if container_id in path:
            groups |= {name: root / name / path.lstrip("/") for name in controllers.split(",")}
    if "memory" in groups:
        group = groups["memory"]
        used, cache = _number(group / "memory.usage_in_bytes"), _field(group / "memory.stat", "total_inactive_file")
        cpu_ns = _number(groups.get("cpuacct", group) / "cpuacct.usage")
    elif "" in groups:
        group = groups[""]
        used, cache = _number(group / "memory.current"), _field(group / "memory.stat", "inactive_file")
        cpu_us = _field(group / "cpu.stat", "usage_usec")
        cpu_ns = None if cpu_us is None else cpu_us * 1_000
    else:
        return None
    if not (pids := frozenset(map(int, text_of(group / "cgroup.procs").split()))):
        return None
    cpu_s = None if cpu_ns is None else cpu_ns / 1e9
    memory_bytes = None if used is None else max(0, used - (cache or 0))
    return Usage(pids, cpu_s, memory_bytes, *traffic(text_of(proc / str(pid) / "net/dev") if own_network else ""))


def process_usage(supervisor: int, descendants: list[int], earlier_s: float = 0) -> Usage:
    """`earlier_s` is the CPU time of its earlier jobs. They share the host's network, so traffic is unknown."""
    cpu_s, memory_bytes = -earlier_s, 0
    for pid in (supervisor, *descendants):
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            times = process.cpu_times()
            cpu_s += times.children_user + times.children_system
            if pid != supervisor:
                cpu_s += times.user + times.system
                memory_bytes += process.memory_info().rss
    return Usage(frozenset(descendants), max(cpu_s, 0), memory_bytes)


def traffic(table: str) -> tuple[int | None, int | None, int | None]:
    """From /proc/net/dev: the bytes received, those sent, and those sent to others than its gang."""
    rows = {name: (int(received), int(sent)) for name, received, sent in _INTERFACE.findall(table)}
    if rows.pop("lo", None) is None:
        return None, None, None
    received, sent = (sum(row[column] for row in rows.values()) for column in (0, 1))
    return received, sent, sent - rows.get(TUNNEL_INTERFACE, (0, 0))[1]


def _number(path: Path) -> int | None:
    text = text_of(path).strip()
    return int(text) if text.isdecimal() else None


def _field(path: Path, name: str) -> int | None:
    rows = map(str.split, text_of(path).splitlines())
    return next((int(row[1]) for row in rows if row[0] == name), None)
