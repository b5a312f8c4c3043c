"""Requests to one server, with every failure turned into a GPUyardError."""

import json
import logging
import os
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

import urllib3
from urllib3.exceptions import HTTPError, NameResolutionError, NewConnectionError, ProxyError, SSLError

from gpuyard._config import LOOPBACK
from gpuyard._errors import (
    ApiError,
    AuthenticationError,
    ConfigError,
    GPUyardError,
    NotFoundError,
    RateLimitError,
    UnavailableError,
)
from gpuyard._trust import ADVICE, tls_context

T = TypeVar("T")
Query = Mapping[str, object]

log = logging.getLogger("gpuyard")

TIMEOUT = urllib3.Timeout(connect=10, read=120)
REQUEST_PATIENCE_S = 10.0
OUTAGE_PATIENCE_S = 3600.0
RATE_PATIENCE_S = 120.0


class Api:
    def __init__(self, url: str, token: str, authority: str | None = None) -> None:
        self.url = url
        self._token = token
        self._pool = pool_for(url, authority)
        self._has_answered = False

    def close(self) -> None:
        self._pool.clear()

    def get(self, route: str, query: Query | None = None, *, patience_s: float | None = None) -> Any:
        return self.retrying(lambda: self._json(self._open("GET", route, query)), patience_s)

    def pages(self, route: str, query: Query | None = None) -> Iterator[Any]:
        """The items of a list, fetched a page at a time."""
        while True:
            page = self.get(route, query)
            if not isinstance(page.get("results"), list):
                raise self.not_gpuyard()
            yield from page["results"]
            if not page.get("next"):
                return
            # Only the query is taken: behind a proxy the link may name another host, which must not get the token.
            query = dict(parse_qsl(urlsplit(page["next"]).query))

    def send(
        self,
        method: str,
        route: str,
        body: Mapping[str, Any] | bytes | IO[bytes] | None = None,
        *,
        query: Query | None = None,
        content_type: str = "application/json",
    ) -> Any:
        """A write. Its key makes the server do it once, however often it has to be sent."""
        headers = {"Content-Type": content_type}
        if method == "POST":
            headers["Idempotency-Key"] = os.urandom(16).hex()
        content = _encode(body) if isinstance(body, Mapping) else body

        def attempt() -> Any:
            if content is not None and not isinstance(content, bytes):
                headers["Content-Length"] = str(content.seek(0, os.SEEK_END))
                content.seek(0)
            return self._json(self._open(method, route, query, content, headers))

        return self.retrying(attempt)

    def stream(self, route: str, query: Query | None = None) -> Iterator[bytes]:
        response = _within_rate(lambda: self._open("GET", route, query, headers={"Accept": "*/*"}, preload=False))
        try:
            yield from response.stream(1 << 20)
        except HTTPError as error:
            raise self.unreachable(error) from error
        finally:
            response.close()
            response.release_conn()

    def retrying(self, attempt: Callable[[], T], patience_s: float | None = None) -> T:
        patience_s = REQUEST_PATIENCE_S if patience_s is None else patience_s
        failing_since, pause_s, warned = None, 0.1, False
        while True:
            try:
                result = _within_rate(attempt)
            except RateLimitError:
                raise
            except UnavailableError as error:
                failing_since = failing_since or time.monotonic()
                failing_s = time.monotonic() - failing_since
                # A server that never answered is more likely mistyped or stopped than restarting.
                if not self._has_answered or failing_s >= patience_s:
                    raise
                if failing_s > 1 and not warned:
                    trouble = error.detail if error.status else f"Lost contact with {self.url}."
                    log.warning("%s Jobs keep running. Trying again.", trouble)
                    warned = True
                time.sleep(min(pause_s, patience_s - failing_s))
                pause_s = min(pause_s * 2, 2)
            else:
                if warned:
                    log.info("The server is back.")
                return result

    def not_gpuyard(self, status: int | None = None) -> ConfigError:
        seen = f" (HTTP {status})" if status else ""
        detail = f"{self.url} does not answer like a GPUyard server{seen}. Use the address of the portal's front page."
        return ConfigError(detail, code="not_gpuyard", status=status)

    def _open(
        self,
        method: str,
        route: str,
        query: Query | None = None,
        body: bytes | IO[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        preload: bool = True,
    ) -> urllib3.BaseHTTPResponse:
        given = {key: value for key, value in (query or {}).items() if value is not None}
        url = f"{self.url}/api/v1{route}" + (f"?{urlencode(given, errors='replace')}" if given else "")
        headers = {"Accept": "application/json", **(headers or {})}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        try:
            response = self._pool.urlopen(
                method, url, body=body, headers=headers, redirect=False, preload_content=preload
            )
            if response.status >= 300:
                raise self._refusal(response)
        except HTTPError as error:
            raise self.unreachable(error) from error
        self._has_answered = True
        return response

    def _json(self, response: urllib3.BaseHTTPResponse) -> dict[str, Any]:
        reply = {} if response.status == 204 else _decode(response.data)
        if reply is None:
            raise self.not_gpuyard()
        return reply

    def _refusal(self, response: urllib3.BaseHTTPResponse) -> GPUyardError:
        status = response.status
        may_pass = status >= 500 or status == 429
        problem = _decode(response.data) or {}
        code, detail = problem.get("code"), problem.get("detail")
        if isinstance(code, str) and isinstance(detail, str):
            if code == RateLimitError.code:
                limited = RateLimitError(detail, status=status)
                limited.retry_after_s = float(problem.get("retry_after_s") or 1)
                return limited
            if status == 401:
                detail = (
                    f"{self.url} does not accept the token: it is wrong, revoked or expired. "
                    "Run `gpuyard login`, or set GPUYARD_TOKEN to one from the portal's Tokens page."
                )
            kinds: dict[int, type[GPUyardError]] = {401: AuthenticationError, 404: NotFoundError, 410: NotFoundError}
            kind = UnavailableError if may_pass else kinds.get(status, ApiError)
            return kind(detail, code=code, status=status, errors=problem.get("errors") or ())
        # The rest come from a proxy, or from some other server.
        if may_pass:
            return UnavailableError(f"{self.url} is in trouble (HTTP {status}). Try again later.", status=status)
        if status == 413:
            detail = f"{self.url}, or a proxy before it, refuses a request this large. Send less, or ask its operator."
            return ApiError(detail, code="too_large", status=status)
        if place := response.get_redirect_location():
            detail = f"{self.url} redirects to {place.partition('/api/v1')[0]}. If that is GPUyard, log in there."
            return ConfigError(detail, code="not_gpuyard", status=status)
        return self.not_gpuyard(status)

    def unreachable(self, error: HTTPError) -> GPUyardError:
        if isinstance(error, SSLError) and isinstance(cause := error.args[0], ssl.SSLCertVerificationError):
            detail = f"The certificate of {self.url} is not trusted: {cause.verify_message.rstrip('.')}."
            return ConfigError(f"{detail} {ADVICE}", code="bad_certificate")
        if isinstance(error, SSLError):
            why = "TLS failed, so it may be an http:// address"
        elif isinstance(error, ProxyError):
            why = "the proxy named in the environment failed"
        elif isinstance(error, NameResolutionError):
            why = "the host name is unknown"
        elif isinstance(error, NewConnectionError):
            why = "nothing answers there"
        elif isinstance(error, urllib3.exceptions.TimeoutError):
            why = "it did not answer in time"
        elif self.url.startswith("http://") and not self._has_answered:
            why = "the connection broke, so it may be an https:// address"
        else:
            why = "the connection broke"
        detail = f"Cannot reach {self.url}: {why}. Check the URL, and that the server is running."
        return UnavailableError(detail, code="unreachable")


def _within_rate(attempt: Callable[[], T]) -> T:
    """Waits as long as the server asks. It has done nothing of a request that it turns away so."""
    waited_s = 0.0
    while True:
        try:
            return attempt()
        except RateLimitError as error:
            if waited_s + error.retry_after_s > RATE_PATIENCE_S:
                raise
            # Threads and processes that share a token must not all come back at once.
            pause_s = error.retry_after_s * (1 + os.urandom(1)[0] / 512)
            if waited_s < 5 <= waited_s + pause_s:
                log.warning("%s Waiting.", error.detail)
            time.sleep(pause_s)
            waited_s += pause_s


def segment(name: object) -> str:
    """A user's word as one part of a route."""
    text = str(name)
    if text in ("", ".", "..") or "/" in text:
        raise ApiError(f"{text!r} is not a valid name. Use letters, digits, - and _.")
    return quote(text, safe="", errors="replace")


def _encode(body: Mapping[str, Any]) -> bytes:
    # Decimals and paths are text to the server.
    return json.dumps(body, default=lambda value: dict(value) if isinstance(value, Mapping) else str(value)).encode()


def _decode(content: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def pool_for(url: str, authority: str | None, **options: Any) -> urllib3.PoolManager:
    options |= {"timeout": TIMEOUT, "retries": False, "maxsize": 8, "blocksize": 1 << 18}
    options["ssl_context"] = tls_context(authority)
    server = urlsplit(url)
    if LOOPBACK.fullmatch(server.hostname or ""):
        return urllib3.PoolManager(**options)

    from urllib.request import getproxies, proxy_bypass

    proxy = getproxies().get(server.scheme)
    if not proxy or proxy_bypass(server.netloc):
        return urllib3.PoolManager(**options)
    try:
        address = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        login = urllib3.make_headers(proxy_basic_auth=unquote(address.auth or "") or None)
        return urllib3.ProxyManager(address.url, proxy_headers=login, **options)
    except HTTPError as error:
        variable = f"{server.scheme.upper()}_PROXY"
        raise ConfigError(f"{variable} is not an HTTP proxy's URL. Correct it, or set NO_PROXY.") from error
