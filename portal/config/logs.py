"""The LOGGING setting. docs/monitoring.md describes the lines."""

from collections.abc import Iterable
from logging import LogRecord, getLevelNamesMapping
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from agents import journal


def logging_for(kind: str, level: str, secrets: Iterable[str]) -> dict[str, Any]:
    if (kind := kind.strip().lower() or "text") not in journal.FORMATS:
        raise ImproperlyConfigured(f"GPUYARD_LOG_FORMAT is text or json, and not {kind!r}.")
    if (level := level.strip().upper() or "INFO") not in getLevelNamesMapping():
        raise ImproperlyConfigured(f"GPUYARD_LOG_LEVEL is DEBUG, INFO, WARNING or ERROR, and not {level!r}.")
    if kind == "json":
        journal.log_crashes()
    through_root = {"handlers": [], "propagate": True}
    return {
        "version": 1,
        "disable_existing_loggers": False,
        # A function, because Django's error reports would show a list of the secrets.
        "formatters": {"journal": {"()": lambda: journal.Formatter(kind, secrets)}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "journal"}},
        "root": {"handlers": ["stderr"], "level": level},
        "loggers": {
            "django.request": {"level": "ERROR", "filters": [_has_cause]},
            "celery": {"level": "WARNING"},
            "uvicorn": through_root,
            # At INFO it prints each socket's query.
            "uvicorn.error": {"level": "WARNING", "filters": [_is_no_clean_stop], **through_root},
            "uvicorn.access": {"handlers": [], "propagate": False},
            # At DEBUG these print headers and bodies.
            **{name: {"level": "WARNING"} for name in ("botocore", "boto3", "s3transfer", "urllib3", "kombu")},
        },
    }


def _has_cause(record: LogRecord) -> bool:
    """Django also reports each failed reply, after its id has gone. `request_ids` has told of that already."""
    return bool(record.exc_info)


def _is_no_clean_stop(record: LogRecord) -> bool:
    """uvicorn reports an error if an idle client has not closed its end of TLS, though no request is cut short."""
    return not (str(record.msg).startswith("Cancel %s running task(s)") and record.args == (0,))
