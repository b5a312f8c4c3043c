"""Reads the environment as django-environ does, with errors that name the variable and quote no password."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import environ
from django.core.exceptions import ImproperlyConfigured


class Environment(environ.Env):
    def get_value(self, var: str, *args: Any, **options: Any) -> Any:
        try:
            return super().get_value(var, *args, **options)
        except ValueError:  # Only numbers can be ill-formed.
            kind = "whole numbers with commas" if isinstance(options.get("cast"), list) else "a whole number"
            raise ImproperlyConfigured(f"{var} must be {kind}, and not {self.ENVIRON[var]!r}.") from None

    def time_zone(self, var: str) -> str:
        name: str = self.str(var, default="") or "UTC"
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ImproperlyConfigured(f"{var} must be a zone such as Europe/Berlin, and not {name!r}.") from None
        return name

    def database(self, var: str, default: str) -> Any:
        with self._address(var, "postgresql://USER:PASSWORD@HOST:5432/NAME"):
            return self.db_url(var, default=default)

    def mail_server(self, var: str) -> Any:
        with self._address(var, "smtp+tls://USER:PASSWORD@HOST:587"):
            return self.email_url(var)

    def redis(self, var: str, default: str) -> str:
        url: str = self.str(var, default=default)
        with self._address(var, "rediss://:PASSWORD@HOST:6379/0"):
            urlsplit(url).port  # noqa: B018 - it raises for what redis-py would refuse at its first use.
        return url

    @contextmanager
    def _address(self, var: str, example: str) -> Iterator[None]:
        """A parser takes a password's beginning for the port, and quotes it."""
        try:
            if (given := self.str(var, default="")) and "://" not in given:
                raise ValueError
            yield
        except (ValueError, ImproperlyConfigured):
            raise ImproperlyConfigured(
                f"{var} must be like {example}. In a password, write / as %2F, # as %23 and ? as %3F."
            ) from None
