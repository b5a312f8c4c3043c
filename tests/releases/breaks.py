"""Compares two lists of `surface.py`'s facts, for what would break a program that was written for the first."""

import re
from collections import defaultdict

from tests.releases.surface import LIMITS

_LIMIT = re.compile(rf"(.*) has ({'|'.join(LIMITS)}) (.*)")


def breaks(then, now):
    then, now = set(then), set(now)
    lost = (fact for fact in then - now if not (_is_demand(fact) or _LIMIT.fullmatch(fact)))
    new = [*_new_demands(then, now), *_new_answers(then, now), *_new_choices(then, now), *_tighter_limits(then, now)]
    return sorted([*(f"lost: {fact}" for fact in lost), *(f"new: {fact}" for fact in new)])


def _is_demand(fact):
    return " takes " in fact and fact.endswith(" is required")


def _new_demands(then, now):
    """One breaks only those who already used the call or the object that it is a part of."""
    used = {fact.rpartition(" is ")[0] for fact in then} | {fact.partition(" takes ")[0] for fact in then} | then
    for fact in filter(_is_demand, now - then):
        call, _, part = fact.removesuffix(" is required").partition(" takes ")
        if (f"{call} takes {part.rpartition('.')[0]}" if "." in part else call) in used:
            yield fact


def _new_answers(then, now):
    """A reply's value may now be of another type, such as null."""
    typed = _typed(then)
    return [it for it in now - then if " gives " in it and (found := _type_in(it)) and found in typed]


def _new_choices(then, now):
    """A request's value was free, and is now one of a list."""
    free = _typed(then) - {fact.partition(" = ")[0] for fact in then if " = " in fact}
    return [it for it in now - then if " takes " in it and " = " in it and it.partition(" = ")[0] in free]


def _tighter_limits(then, now):
    typed, before = _typed(then), defaultdict(list)
    for found in filter(None, map(_LIMIT.fullmatch, then)):
        before[found[1], found[2]].append(found[3])
    for found in filter(None, map(_LIMIT.fullmatch, now - then)):
        place, kind, value = found.groups()
        sign = 1 if kind.startswith("max") else -1
        is_wider = kind != "pattern" and any(sign * float(value) >= sign * float(it) for it in before[place, kind])
        if " takes " in place and place in typed and not is_wider:
            yield found[0]


def _typed(facts):
    return set(filter(None, map(_type_in, facts)))


def _type_in(fact):
    """The place whose type this fact gives, if it gives one."""
    place, _, kind = fact.rpartition(" is ")
    return place if kind in ("string", "integer", "number", "boolean", "object", "array", "null") else None
