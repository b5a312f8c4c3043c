"""How a GPU's cell is painted. Each paint has a mark or a shape too, so that none is told by colour alone."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from portal.web.cluster.survey import Gpu, Host, Owner
from scheduler.idle.activity import BUSY_FROM

PALETTE = 8
_LOADS = (BUSY_FROM, 0.25, 0.5, 0.75)
HOT_C = 85
_TEMPERATURES_C = (45, 60, 75, HOT_C)


class Paint(NamedTuple):
    css: str
    mark: str = ""


class Key(NamedTuple):
    """A line of the legend. With `only`, it is a link that picks out its cells."""

    paint: Paint
    label: str
    gpus: float | None = None
    only: str = ""


@dataclass(frozen=True, slots=True)
class Colouring:
    paint: Callable[[Gpu], Paint | None]  # None for a GPU that it says nothing of, which shows as free or unavailable
    keys: list[Key]


FREE, CLOSED, OUT, UNKNOWN = Paint("free"), Paint("closed"), Paint("out"), Paint("unknown", "?")
TAKEN = Paint("taken", "K")
_OTHERS, _SMALLER = Paint("others"), Paint("smaller", "+")
_STATES = [Key(FREE, "Free"), Key(CLOSED, "Unavailable"), Key(OUT, "Out of service")]


def by_owner(hosts: Sequence[Host], only: str = "") -> Colouring:
    """By project, or by team where there are more projects than colours."""
    held: Counter[Owner | None] = Counter()
    for host in hosts:
        for gpu in host.gpus:
            for milli, holder in gpu.claims:
                held[holder.owner] += milli * gpu.weight  # type: ignore[assignment]
    owners = sorted(filter(None, held))
    names = {it: f"Team {it.team}" if it.team and len(owners) > PALETTE else it.slug for it in owners}
    totals: Counter[str] = Counter()
    for owner, name in names.items():
        totals[name] += held[owner]
    largest = {name for name, _ in totals.most_common(PALETTE)}
    paints = _paints({name: owner.id for owner, name in reversed(names.items()) if name in largest})
    keys = [Key(paint, name, totals[name] / 1000, name) for name, paint in sorted(paints.items())]
    if smaller := sum(milli for name, milli in totals.items() if name not in largest):
        keys.append(Key(_SMALLER, "Smaller owners", smaller / 1000))
    if held[None]:
        keys.append(Key(_OTHERS, "Other projects", held[None] / 1000))
    if taken := sum(gpu.weight for host in hosts if host.has_slots for gpu in host.gpus if gpu.is_taken):
        keys.append(Key(TAKEN, "Other pods in Kubernetes", taken))
    of_owner: dict[Owner | None, Paint] = {owner: paints.get(name, _SMALLER) for owner, name in names.items()}
    of_owner[None] = _OTHERS
    picked = {owner for owner, name in names.items() if name == only}

    def paint(gpu: Gpu) -> Paint | None:
        if not gpu.claims:
            return None
        if len(gpu.claims) == 1 and gpu.held == 1 and not picked:
            return of_owner[gpu.claims[0][1].owner]
        owner = max(gpu.claims, key=lambda it: (it[1].owner in picked, it[1].owner is not None, it[0]))[1].owner
        css, mark = of_owner[owner]
        is_shared = gpu.held < 1 or len(gpu.claims) > 1
        return Paint(css + " shared" * is_shared + " faded" * bool(picked and owner not in picked), mark)

    return Colouring(paint, [*keys, Key(Paint("others shared"), "Shared"), *_STATES])


def by_load() -> Colouring:
    def paint(gpu: Gpu) -> Paint | None:
        if not gpu.claims:
            return None
        if gpu.load is None:
            return UNKNOWN
        return Paint(f"load{bisect_right(_LOADS, gpu.load)}", f"{gpu.load * 100:.0f}")

    labels = ("Held but idle, under 5%", "5–25%", "25–50%", "50–75%", "75% and over")
    keys = [Key(Paint(f"load{level}"), label) for level, label in enumerate(labels)]
    return Colouring(paint, [*keys, Key(UNKNOWN, "Not measured"), *_STATES])


def by_temperature() -> Colouring:
    def paint(gpu: Gpu) -> Paint:
        if gpu.temperature_c is None:
            return UNKNOWN
        return Paint(f"heat{bisect_right(_TEMPERATURES_C, gpu.temperature_c)}", f"{gpu.temperature_c:.0f}")

    labels = ("Under 45 °C", "45–60", "60–75", "75–85", "85 °C and over")
    keys = [Key(Paint(f"heat{level}"), label) for level, label in enumerate(labels)]
    return Colouring(paint, [*keys, Key(UNKNOWN, "Not measured"), _STATES[-1]])


def _paints(ids: dict[str, int]) -> dict[str, Paint]:
    """A colour follows from the owner's id where it can, so that it stays as other owners come and go."""
    paints: dict[str, Paint] = {}
    colours, marks = set(), set()
    for name, pk in sorted(ids.items(), key=lambda it: it[1]):
        colour = next(n % PALETTE for n in range(pk, pk + PALETTE) if n % PALETTE not in colours)
        letters = name.removeprefix("Team ").upper() + "ABCDEFGH"
        mark = next(letter for letter in letters if letter.isalnum() and letter not in marks)
        colours.add(colour)
        marks.add(mark)
        paints[name] = Paint(f"owner{colour}", mark)
    return paints
