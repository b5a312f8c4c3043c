"""Turns one stream's bytes into the lines that a terminal would show, in bounded memory."""

import codecs
import re

from pydantic import BaseModel

from agents.logs.masking import Masker
from agents.protocol import MAX_LINE_CHARS

_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_ERASE = re.compile(r"\x1b\[[02]?K")


class Pending(BaseModel):
    """All that a stream has not yet given as lines."""

    undecoded: list[int] = []  # the first bytes of a character
    undecided: str = ""  # perhaps the beginning of a secret
    beneath: str = ""  # what the line showed at its last carriage return
    drawn: str = ""  # what was written since


class LineAssembler:
    def __init__(self, masker: Masker, pending: Pending | None = None) -> None:
        self._masker = masker
        self.pending = pending or Pending()

    def feed(self, data: bytes) -> list[str]:
        pending = self.pending
        data = bytes(pending.undecoded) + data
        text, used = codecs.utf_8_decode(data, "replace", False)
        pending.undecoded = list(data[used:])
        text, pending.undecided = self._masker.split(pending.undecided + text)
        return self._write(text)

    def finish(self) -> list[str]:
        """Gives what is left once the stream has ended."""
        rest = self.pending.undecided + bytes(self.pending.undecoded).decode(errors="replace")
        lines = self._write(self._masker.mask(rest))
        if last := self.unfinished():
            lines.append(last)
        self.pending = Pending()
        return lines

    def unfinished(self) -> str:
        return self._shown(self.pending.beneath, self.pending.drawn)

    def _shown(self, beneath: str, drawn: str) -> str:
        """Drawing over a line can put together a secret that the stream never held in one piece."""
        line = _overlay(beneath, drawn)
        return line if line in (beneath, drawn) else self._masker.mask(line)[:MAX_LINE_CHARS]

    def _write(self, text: str) -> list[str]:
        lines: list[str] = []
        beneath, drawn = self.pending.beneath, self.pending.drawn
        for row_number, row in enumerate(text.split("\n")):
            if row_number:
                lines.append(self._shown(beneath, drawn))
                beneath = drawn = ""
            for stroke_number, stroke in enumerate(row.split("\r")):
                if stroke_number:
                    # Some progress bars back up with backspaces before they return.
                    beneath, drawn = self._shown(beneath, drawn.rstrip("\b")), ""
                drawn += stroke
                while len(drawn) > MAX_LINE_CHARS:
                    lines.append(drawn[:MAX_LINE_CHARS])
                    beneath, drawn = "", drawn[MAX_LINE_CHARS:]
        self.pending.beneath, self.pending.drawn = beneath, drawn
        return lines


def _overlay(beneath: str, drawn: str) -> str:
    """What shows when `drawn` is written from the left edge of a line that holds `beneath`."""
    if not beneath or not drawn:
        return drawn or beneath
    if "\x1b" not in beneath and "\x1b" not in drawn:
        return drawn + beneath[len(drawn) :]
    if _ERASE.search(drawn):
        return _ERASE.sub("", drawn)
    return (drawn + _after_columns(beneath, len(_ESCAPE.sub("", drawn))))[:MAX_LINE_CHARS]


def _after_columns(text: str, columns: int) -> str:
    position = 0
    for escape in _ESCAPE.finditer(text):
        if escape.start() - position > columns:
            break
        columns -= escape.start() - position
        position = escape.end()
    return text[position + columns :]
