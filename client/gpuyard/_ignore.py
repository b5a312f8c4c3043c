"""Git's rules for ignore files, without git.

pathspec translates each part of a pattern, but the parts are matched here. Its own matching lets a pattern for a folder
decide for everything below, and then `!logs/` in one file would bring back what `*.tmp` in another leaves out.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from gpuyard._config import decode

Parts = tuple[str, ...]
Glob = re.Pattern[str] | None  # None stands for `**`.
_STAR = "[^/]*"  # as pathspec writes it


@dataclass(frozen=True, slots=True)
class Rule:
    depth: int  # How many parts the path of the ignore file's folder has.
    globs: tuple[Glob, ...]
    anchored: bool
    folders_only: bool
    negated: bool


@dataclass(frozen=True)
class Rules:
    """The rules in force in one folder. The last one that matches decides, and ours come after git's."""

    git: tuple[Rule, ...] = ()
    ours: tuple[Rule, ...] = ()

    @classmethod
    def above(cls, folder: Path) -> "Rules":
        """What the repository around `folder`, if there is one, says about the files in it."""
        top = next((place for place in (folder, *folder.parents) if (place / ".git").exists()), None)
        if top is None:
            return cls()
        rules = cls(git=_read(top / ".git" / "info" / "exclude", len(top.parts)))
        for depth in range(len(top.parts), len(folder.parts)):
            rules = rules.within(Path(*folder.parts[:depth]))
            if rules.ignore(folder.parts[: depth + 1], is_folder=True):
                return cls()  # The user chose an ignored folder, so it is no part of that repository.
        return rules

    def within(self, folder: Path) -> "Rules":
        depth = len(folder.parts)
        return Rules(
            self.git + _read(folder / ".gitignore", depth), self.ours + _read(folder / ".gpuyardignore", depth)
        )

    def ignore(self, parts: Parts, *, is_folder: bool) -> bool:
        for rule in reversed(self.git + self.ours):
            if (is_folder or not rule.folders_only) and _matches(rule, parts):
                return not rule.negated
        return False


def _read(file: Path, depth: int) -> tuple[Rule, ...]:
    if not file.is_file():
        return ()
    text = decode(file.read_bytes(), "surrogateescape")
    # Git would find no rule in a file with old Mac line ends, and all that it lists would be uploaded.
    lines = re.split(r"\r?\n" if "\n" in text else r"\r", text)
    return tuple(rule for line in lines if (rule := _parse(line, depth)))


def _parse(line: str, depth: int) -> Rule | None:
    pattern = line.rstrip(" ")
    if pattern != line and (len(pattern) - len(pattern.rstrip("\\"))) % 2:
        pattern += " "  # This space was escaped.
    if pattern.startswith("#"):
        return None
    negated, folders_only = pattern.startswith("!"), pattern.endswith("/")
    pattern = pattern.removeprefix("!").removesuffix("/")
    anchored = "/" in pattern
    words = pattern.removeprefix("/").split("/")
    if words[-1] == "**":
        words[-1:] = ["**", "*"] if anchored else ["*"]  # What is inside a folder, but not the folder.
    try:
        globs = tuple(None if word == "**" else _glob(word) for word in words)
    except (ValueError, re.error):
        return None  # For git, too, a malformed pattern matches nothing.
    return Rule(depth, globs, anchored, folders_only, negated)


def _glob(word: str) -> re.Pattern[str]:
    """An expression that matches `NAME/`. The slashes keep pathspec from reading spaces, ! or # at the word's ends."""
    patterns = GitIgnoreSpec.from_lines([f"/{word}/"]).patterns if word else ()
    expression = getattr(patterns[0], "regex", None) if patterns else None
    if expression is None:
        raise ValueError(word)
    return _without_backtracking(expression)


def _without_backtracking(expression: re.Pattern[str]) -> re.Pattern[str]:
    """What stands between two stars is taken at its first place. Trying all of them can take for ever."""
    head, *rest = expression.pattern.split(_STAR)
    if len(rest) < 2:
        return expression
    # A lookahead and its echo make an atomic group, which older Pythons lack.
    between = (f"(?=(?P<part{n}>{_STAR}?{part}))(?P=part{n})" for n, part in enumerate(rest[:-1]))
    return re.compile(head + "".join(between) + _STAR + rest[-1], expression.flags)


def _matches(rule: Rule, parts: Parts) -> bool:
    if not rule.anchored:
        return bool(rule.globs[0] and rule.globs[0].search(parts[-1] + "/"))
    return _match_all(rule.globs, parts[rule.depth :])


def _match_all(globs: Sequence[Glob], names: Parts) -> bool:
    reached = {0}
    for glob in globs:
        if glob is None:
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and glob.search(names[at] + "/")}
        if not reached:
            return False
    return len(names) in reached
