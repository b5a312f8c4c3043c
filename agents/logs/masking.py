"""Hides secrets in a stream of text, however it is cut into pieces."""

import re
from collections.abc import Iterable
from functools import cached_property

MASK = "***"
# Shorter lines of a secret, such as the braces of a JSON key file, are too common to hide on their own.
MIN_LINE_CHARS = 8


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = set()
        for secret in map(str.strip, secrets):
            # A terminal adds a carriage return to each newline, and a program may read a file's line ends either way.
            plain = secret.replace("\r\n", "\n")
            forms |= {secret, plain, plain.replace("\n", "\r\n"), secret.replace("\n", "\r\n")}
            forms |= {line for line in map(str.strip, secret.splitlines()) if len(line) >= MIN_LINE_CHARS}
        self._forms = sorted(forms - {""}, key=lambda form: (-len(form), form))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self._forms)))

    def mask(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._forms else text

    def split(self, text: str) -> tuple[str, str]:
        """Gives the masked text that is safe to pass on, and the end that may yet turn out to begin a secret."""
        if not self._forms:
            return text, ""
        pieces, done = [], 0
        undecided = self._undecided_from(text, 0)
        for match in self._pattern.finditer(text):
            if match.start() >= undecided:
                break
            pieces += [text[done : match.start()], MASK]
            done = match.end()
            if done > undecided:
                undecided = self._undecided_from(text, done)
        return "".join(pieces) + text[done:undecided], text[undecided:]

    def _undecided_from(self, text: str, start: int) -> int:
        earliest = len(text)
        for form in self._forms:
            at = text.find(form[0], max(start, len(text) - len(form) + 1), earliest)
            while at != -1 and not form.startswith(text[at:]):
                at = text.find(form[0], at + 1, earliest)
            if at != -1:
                earliest = at
        return earliest
