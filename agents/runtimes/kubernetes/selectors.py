"""Label selectors and tolerations, written as kubectl takes them."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

_KEY = r"(?:[a-z0-9][a-z0-9.-]*/)?[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?"
_VALUE = r"[\w.-]*"
_TERM = re.compile(
    rf"\s*(?:(?P<absent>!)\s*(?={_KEY}\s*(?:,|$)))?(?P<key>{_KEY})"
    rf"(?:\s*(?P<sign>==?|!=)\s*(?P<value>{_VALUE})|\s+(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?\s*(?:,|$)",
    re.ASCII,
)
_TAINT = re.compile(
    rf"(?P<key>{_KEY})(?:=(?P<value>{_VALUE}))?(?::(?P<effect>NoSchedule|PreferNoSchedule|NoExecute))?", re.ASCII
)


class Selector:
    """Judged here and not by the API server, which would not tell a node that is relabelled from one that is gone."""

    def __init__(self, text: str) -> None:
        self._terms: list[tuple[str, set[str] | None, bool]] = []
        rest = text.strip()
        while rest:
            if not (term := _TERM.match(rest)):
                raise ValueError(f"{rest[:200]!r} is not a label selector, such as pool=gpu or 'zone in (a,b),!spot'.")
            listed = term["value"] if term["sign"] else term["values"]
            values = None if listed is None else {value.strip() for value in listed.split(",")}
            negated = term["absent"] or term["sign"] == "!=" or term["word"] == "notin"
            self._terms.append((term["key"], values, not negated))
            rest = rest[term.end() :]

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(
            (key in labels and (values is None or labels[key] in values)) == wanted
            for key, values, wanted in self._terms
        )


class Toleration(NamedTuple):
    key: str
    value: str | None = None  # None is any
    effect: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Toleration":
        if not (found := _TAINT.fullmatch(text.strip())):
            raise ValueError(
                f"{text[:200]!r} is not a taint, such as dedicated, dedicated=ml or dedicated=ml:NoSchedule."
            )
        return cls(found["key"], found["value"], found["effect"])

    def covers(self, taint: Mapping[str, Any]) -> bool:
        same_value = self.value in (None, taint.get("value", ""))
        return self.key == taint.get("key") and same_value and self.effect in (None, taint.get("effect"))

    def manifest(self) -> dict[str, Any]:
        test = {"operator": "Exists"} if self.value is None else {"operator": "Equal", "value": self.value}
        return {"key": self.key, **test, **({"effect": self.effect} if self.effect else {})}
