"""The grid's markup. It is joined here, as a template would take a second over 8,000 cells."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby

from django.urls import reverse
from django.utils.safestring import mark_safe

from portal.web import formats
from portal.web.cluster.colours import CLOSED, FREE, TAKEN, Colouring
from portal.web.cluster.survey import Gpu, Host
from portal.web.tags import tone

MOST_ROOMY = 120
MOST_DRAWN = 2000
GROUPINGS: dict[str, Callable[[Host], str]] = {
    "model": lambda host: host.models,
    "rack": lambda host: host.rack and f"Rack {host.rack}",
    "cluster": lambda host: f"Cluster {host.cluster}",
}


@dataclass(frozen=True, slots=True)
class Group:
    title: str
    simulated: bool
    nodes: int
    gpus: float
    allocated: float
    tiles: str


def groups_of(hosts: Sequence[Host], grouping: str, colouring: Colouring) -> list[Group]:
    members: dict[tuple[bool, bool, str], list[Host]] = defaultdict(list)
    for host in hosts[:MOST_DRAWN]:
        title = GROUPINGS[grouping](host)
        members[not title, host.simulated, title or ("No rack" if grouping == "rack" else "No GPU")].append(host)
    is_dense, nodes_url = len(hosts) > MOST_ROOMY, reverse("nodes")
    groups = []
    for (_, simulated, title), group in sorted(members.items()):
        sizes = [_size(host) for host in group]
        tiles = (_tile(host, *size, nodes_url, colouring, is_dense) for host, size in zip(group, sizes, strict=True))
        allocated, gpus = map(sum, zip(*sizes, strict=True))
        groups.append(Group(title, simulated, len(group), gpus, allocated, mark_safe("".join(tiles))))
    return groups


def _cells(host: Host, colouring: Colouring, is_dense: bool) -> str:
    """A card in MIG mode is one cell, cut into its slices."""

    def cell(gpu: Gpu) -> str:
        css, mark = colouring.paint(gpu) or (TAKEN if gpu.is_taken else FREE if host.is_ready else CLOSED)
        if gpu.is_out:
            css, mark = "out", ""
        return f'<i class="{css}">{"" if is_dense or gpu.mig_profile else mark}</i>'

    cards = groupby(host.gpus, lambda gpu: gpu.index if gpu.mig_profile else None)
    return "".join(("{}" if card is None else "<b>{}</b>").format("".join(map(cell, gpus))) for card, gpus in cards)


def _size(host: Host) -> tuple[float, float]:
    return round(sum([gpu.held * gpu.weight for gpu in host.gpus]), 2), round(sum([gpu.weight for gpu in host.gpus]))


def _tile(host: Host, allocated: float, gpus: float, nodes_url: str, colouring: Colouring, is_dense: bool) -> str:
    name, jobs = escape(host.name), len(host.holders)
    state = "degraded" if host.is_ready and host.degraded else str(host.state)
    amount = f"{allocated:g} of {gpus:g} GPUs allocated" if gpus else f"{jobs} job{'s' * (jobs != 1)}"
    out = f", {host.gpus_out} out of service" if host.gpus_out else ""
    if host.has_slots and (taken := sum(gpu.is_taken for gpu in host.gpus)):
        out += f", {taken} held by other pods"
    css = "tile" if state == "ready" else f"tile is-marked {'tone-amber' if host.is_ready else tone(state)}"
    head = ""
    if not is_dense:
        note = state.capitalize() if state != "ready" else f"{formats.weight(allocated)}/{gpus:g}" if gpus else amount
        head = f'<span class="tile-head"><strong>{name}</strong> <span>{note}</span></span>'
    return (
        f'<a class="{css}" id="tile-{host.id}" href="{nodes_url}{host.id}/" '
        f'aria-label="{name}, {state}, {amount}{out}">'
        f'{head}<span class="cells" aria-hidden="true">{_cells(host, colouring, is_dense)}</span></a>'
    )
