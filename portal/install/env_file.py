"""Files of NAME='value' lines, in the one spelling that systemd, Compose and the shell all read alike."""

import re
from collections.abc import Mapping

from portal.install.errors import InstallError

_LINE = re.compile(r"""([A-Za-z_]\w*)=(?:'([^']*)'|"([^"$`\\]*)"|([\w@%+=:,./\[\]-]*))\s*""", re.ASCII)


def read_settings(text: str, source: object) -> dict[str, str]:
    found = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.endswith("\r") or line.startswith("\ufeff"):
            raise InstallError(f"{source} has Windows line ends or a byte order mark. Save it as plain Unix text.")
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if not (setting := _LINE.fullmatch(line.lstrip())):
            raise InstallError(f"Line {number} of {source} must read NAME='value', with no ' in the value.")
        found[setting[1]] = setting[2] or setting[3] or setting[4] or ""
    return found


def with_settings(text: str, settings: Mapping[str, str]) -> str:
    """Changes these where they stand, adds the rest at the end, and leaves every other line as it is."""
    lines = text.removesuffix("\n").split("\n") if text else []
    for name, value in settings.items():
        if "'" in value or not value.isprintable():
            raise InstallError(f"{name} cannot be {value[:200]!r}: a setting holds neither a ' nor a line break.")
        places = [at for at, line in enumerate(lines) if line.lstrip().startswith(f"{name}=")] or [len(lines)]
        for at in places:
            lines[at : at + 1] = [f"{name}='{value}'"]
    return "".join(f"{line}\n" for line in lines)
