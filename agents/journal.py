"""How agents and the server write their own logs: text or JSON, with the ids of what each line is about."""

import json
import logging
import re
import socket
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any

FORMATS = ("text", "json")
# A line carries these if its context, or its own `extra`, has them.
FIELDS = (
    *("request_id", "celery_task", "job_id", "task", "attempt", "member_id", "node"),
    *("state", "reason", "method", "path", "status", "duration_ms", "actor"),
)
HIDDEN = "[hidden]"
MAX_MESSAGE_CHARS = 4_000
_SHORTEST_SECRET = 8  # Hiding every "test" or "1" would spoil the log, and tell the secret too.
_SECRET_SHAPES = (
    r"gy[aejl]?_[\w-]{43,}",
    r"(?<=[Bb]earer )[\w.~+/=-]{16,}",
    r"(?<=/gateway/)[0-9a-f]{32,}",
    r"(?<=input_value=).*?(?=, input_type=|$)",  # pydantic quotes what it refuses
)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/]+(?=@)")
_BARE_VALUE = re.compile(r"[\w.:,/@+-]+", re.ASCII)

ids: ContextVar[Mapping[str, Any]] = ContextVar("ids", default=MappingProxyType({}))


@contextmanager
def about(**more: Any) -> Iterator[None]:
    """Every line written inside carries these fields. A new thread starts with none."""
    token = ids.set({**ids.get(), **more})
    try:
        yield
    finally:
        ids.reset(token)


class Formatter(logging.Formatter):
    """One line for a record, whatever its message holds. In text, a traceback follows on indented lines."""

    def __init__(self, kind: str = "text", secrets: Iterable[str] = ()) -> None:
        super().__init__()
        self._as_json, self._host = kind == "json", socket.gethostname()
        known = sorted({it for it in secrets if it and len(it) >= _SHORTEST_SECRET}, key=len, reverse=True)
        self._secret = re.compile("|".join([*map(re.escape, known), *_SECRET_SHAPES]), re.MULTILINE)

    def format(self, record: logging.LogRecord) -> str:
        message = self._hide(record.getMessage())
        if len(message) > MAX_MESSAGE_CHARS:
            message = f"{message[:MAX_MESSAGE_CHARS]}..."
        given = {**ids.get(), **vars(record)}
        fields = {name: self._value(given[name]) for name in FIELDS if given.get(name) is not None}
        failure = self._hide(self.formatException(record.exc_info)) if record.exc_info else ""
        if self._as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            head = {"time": time, "level": record.levelname.lower(), "logger": record.name, "message": message}
            line: dict[str, Any] = {**head, **fields, "host": self._host, "pid": record.process}
            return json.dumps(line | {"exception": failure} if failure else line)
        pairs = " ".join(f"{name}={_word(value)}" for name, value in fields.items())
        text = f"{self.formatTime(record)} {record.levelname} {record.name}: {_printable(message)}"
        return "\n    ".join([f"{text} [{pairs}]" if pairs else text, *map(_printable, failure.splitlines())])

    def _value(self, value: Any) -> int | str:
        return value if isinstance(value, int) else self._hide(str(value))[:MAX_MESSAGE_CHARS]

    def _hide(self, text: str) -> str:
        text = self._secret.sub(HIDDEN, text)
        return _URL_PASSWORD.sub(rf"\1{HIDDEN}", text) if "://" in text else text


def log_crashes() -> None:
    """Python prints warnings and uncaught errors by itself, which would break a stream of JSON lines."""

    def tell(kind: Any, error: Any, trace: Any) -> None:
        if kind is not SystemExit:
            logging.getLogger("crash").critical("An error was not handled: %r", error, exc_info=(kind, error, trace))

    logging.captureWarnings(True)
    sys.excepthook = tell
    threading.excepthook = lambda crash: tell(crash.exc_type, crash.exc_value, crash.exc_traceback)


def _printable(text: str) -> str:
    """Escapes what could start a line, or drive a terminal."""
    return text if text.isprintable() else "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)


def _word(value: int | str) -> str:
    return str(value) if _BARE_VALUE.fullmatch(str(value)) else json.dumps(value)
