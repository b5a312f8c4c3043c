"""Requests to the API server, through the official client. Objects are plain JSON, which is many times quicker to
read than the client's models, and keeps the fields of a newer cluster."""

import json
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import urlencode

import urllib3
from kubernetes.client import ApiClient, Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.config import ConfigException

from agents import clock
from agents.runtimes.kubernetes import connection
from agents.runtimes.kubernetes.connection import Trouble

Json = dict[str, Any]

CONNECT_S = 5
READ_S = 30
RETRY_FOR_S = 5
LONGEST_WAIT_S = 60  # whatever Retry-After says
RELOAD_EVERY_S = 2
PAGE = 500
MANAGER = "gpuyard"
_IDENTITY = "/api/v1/namespaces/kube-system"  # A cluster has no id, but this lasts as long as it does.
_REFUSAL = re.compile(
    r'(?:"(?P<name>[^"]*)" )?is forbidden: User "(?P<user>.*)" cannot (?P<verb>\w+) resource "(?P<resource>[^"]+)" '
    r'in API group "(?P<group>[^"]*)"(?: in the namespace "(?P<namespace>[^"]+)")?'
)


class Right(NamedTuple):
    verb: str
    resource: str  # with its subresource, as in pods/log
    group: str = ""
    namespace: str = ""
    name: str = ""

    @property
    def is_optional(self) -> bool:
        """It serves only readings."""
        return self.resource == "pods/proxy" or self.group == "metrics.k8s.io"


class ApiError(Exception):
    """`status` is None if no answer came. The request may then have taken effect all the same."""

    def __init__(self, message: str, status: int | None = None, reason: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.reason = reason
        self.trouble: Trouble | None = None  # set if the fault is the connection's, and not this request's
        self.right: Right | None = None  # the one that the agent lacks

    @classmethod
    def of(cls, trouble: Trouble, status: int | None = None) -> "ApiError":
        error = cls(trouble.cause, status)
        error.trouble = trouble
        return error

    @property
    def passing(self) -> bool:
        """Whether the same request may succeed later."""
        return self.status is None or self.status in (401, 408, 429) or self.status >= 500


class Api:
    """Safe to share between threads. Every method raises only `ApiError`."""

    def __init__(self, kubeconfig: str = "", context: str = "") -> None:
        self._source = kubeconfig, context
        self._client: ApiClient | Trouble | None = None
        self._loaded_at = 0.0
        self._suspect = False
        self._loading = threading.Lock()
        self._quiet_until = 0.0
        self._home_host = ""
        self.home = ""  # the `identity` of the only cluster to which requests may go
        self.may_write: Callable[[], bool] = lambda: True
        self.on_refusal: Callable[[Right, str], None] = lambda right, user: None

    @property
    def client(self) -> ApiClient:
        """It is made anew after a failure, so that a corrected file or a new token is taken up."""
        with self._loading:
            if self._client is None or (self._suspect and clock.now() - self._loaded_at >= RELOAD_EVERY_S):
                try:
                    self._client, self._suspect = connection.connect(*self._source), False
                except Trouble as trouble:
                    self._client, self._suspect = trouble, True
                self._loaded_at = clock.now()
            if isinstance(self._client, Trouble):
                raise ApiError.of(self._client)
            return self._client

    @property
    def configuration(self) -> Configuration:
        """For exec and port-forward. Ask for it at each connection."""
        return self.client.configuration

    def identity(self) -> str:
        return str(self.call("GET", _IDENTITY, retry_for_s=0).get("metadata", {}).get("uid", ""))

    def get(self, path: str, **query: Any) -> Json:
        return self.call("GET", path, query=query)

    def find(self, path: str) -> Json | None:
        try:
            return self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def pages(self, path: str, **query: Any) -> Iterator[Json]:
        page = self.get(path, limit=PAGE, **query)
        yield page
        while token := page["metadata"].get("continue"):
            yield (page := self.get(path, limit=PAGE, **query, **{"continue": token}))

    def create(self, collection: str, body: Json) -> Json:
        """It is sent again if its answer is lost, so 409 may mean that this very call has made the object."""
        return self.call("POST", collection, body)

    def apply(self, path: str, body: Json) -> Json:
        query = {"fieldManager": MANAGER, "force": "true"}
        return self.call("PATCH", path, body, query=query, content="application/apply-patch+yaml")

    def patch(self, path: str, body: Json) -> Json:
        return self.call("PATCH", path, body, content="application/merge-patch+json")

    def replace(self, path: str, body: Json) -> Json:
        return self.call("PUT", path, body)

    def delete(self, path: str, body: Json | None = None) -> bool:
        """False if it was gone already."""
        try:
            self.call("DELETE", path, body)
        except ApiError as error:
            if error.status == 404:
                return False
            raise
        return True

    def call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        query: Json | None = None,
        content: str = "application/json",
        read_s: float = READ_S,
        retry_for_s: float = RETRY_FOR_S,
        guarded: bool = True,
    ) -> Json:
        """Only a call that is not `guarded` may write while the agent does not hold its lease."""
        until, pauses = clock.now() + retry_for_s, clock.backoff()
        while True:
            try:
                if guarded and method != "GET" and not self.may_write():
                    raise ApiError("The agent has not been able to renew its lease, and changes nothing until it has.")
                with self._open(method, path, query or {}, body, content, read_s) as response:
                    document = _object_in(response.data)
                if document is None:
                    raise self._failed(connection.not_kubernetes(self.configuration.host))
                return document
            except ApiError as error:
                pause = max(next(pauses) * random.uniform(1, 1.5), self._quiet_until - clock.now())
                if not error.passing or clock.now() + pause > until:
                    raise
                time.sleep(pause)

    @contextmanager
    def stream(self, path: str, read_timeout_s: float | None, **query: Any) -> Iterator[urllib3.BaseHTTPResponse]:
        """It is tried once. A failure while the caller reads is an `ApiError` too."""
        with self._open("GET", path, query, None, "", read_timeout_s, accept="*/*") as response:
            yield response

    @contextmanager
    def _open(
        self,
        method: str,
        path: str,
        query: Json,
        body: Json | None,
        content: str,
        read_s: float | None,
        accept: str = "application/json",
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        time.sleep(max(0.0, self._quiet_until - clock.now()))
        client = self.client
        host = client.configuration.host
        if self.home and host != self._home_host and path != _IDENTITY:
            self._require_home(host)
        words = {key: str(it).lower() if isinstance(it, bool) else it for key, it in query.items() if it is not None}
        url = f"{host}{path}?{urlencode(words, doseq=True)}".removesuffix("?")
        try:
            headers = {"Accept": accept, "User-Agent": "gpuyard-agent"} | ({"Content-Type": content} if body else {})
            headers |= {it["key"]: it["value"].strip() for it in client.configuration.auth_settings().values()}
            response = client.call_api(method, url, headers, body, _request_timeout=(CONNECT_S, read_s)).response
        except (urllib3.exceptions.HTTPError, ApiException, OSError) as error:
            raise self._failed(connection.unreachable(host, error)) from None
        except (ConfigException, ValueError):  # A token that cannot be read again, or cannot stand in a header.
            raise self._failed(connection.unauthenticated(host)) from None
        try:
            if response.status >= 300:
                raise self._refusal(host, response)
            yield response
        except urllib3.exceptions.HTTPError as error:
            raise self._failed(connection.unreachable(host, error)) from None
        finally:
            response.close()  # This leaves alone a connection whose answer was read to its end.
            response.release_conn()

    def _require_home(self, host: str) -> None:
        """`kubectl config use-context` would lead to a cluster where none of our pods is, and all would seem lost."""
        try:
            found = self.identity()
        except ApiError as error:
            if error.right:  # It must still be able to ask which rights it lacks.
                return
            raise
        if found != self.home:
            raise self._failed(connection.another_cluster(host))
        self._home_host = host

    def _refusal(self, host: str, response: urllib3.BaseHTTPResponse) -> ApiError:
        status, document = response.status, _object_in(response.data) or {}
        message = str(document.get("message") or f"The API server answered {status} {response.reason}.")
        error = ApiError(message, status, str(document.get("reason") or ""))
        refused = _REFUSAL.search(message) if status == 403 else None
        if status == 401 or (refused and refused["user"] == "system:anonymous"):
            return self._failed(connection.unauthenticated(host), 401)
        if status == 429:
            asked = response.headers.get("Retry-After", "")
            self._quiet_until = clock.now() + min(int(asked) if asked.isdecimal() else 1, LONGEST_WAIT_S)
        if status == 429 or status >= 500:
            error.trouble = connection.overloaded(host, status)
        elif refused:
            error.right = Right(*(refused[field] or "" for field in Right._fields))
            if not error.right.is_optional:
                self._suspect = True
                self.on_refusal(error.right, refused["user"])
        elif document.get("kind") != "Status":
            self._suspect, error.trouble = True, connection.not_kubernetes(host)
        return error

    def hear_of(self, status: int | None, message: str) -> None:
        """Of a refused exec or port-forward, which do not pass through here."""
        self._suspect = self._suspect or status in (401, 403)
        if status == 403 and (refused := _REFUSAL.search(message)):
            self.on_refusal(Right(*(refused[field] or "" for field in Right._fields)), refused["user"])

    def _failed(self, trouble: Trouble, status: int | None = None) -> ApiError:
        self._suspect = True
        return ApiError.of(trouble, status)

    def list(self, path: str, **query: Any) -> list[Json]:
        return [item for page in self.pages(path, **query) for item in page.get("items") or ()]


def _object_in(body: bytes) -> Json | None:
    try:
        document = json.loads(body)
    except ValueError:
        return None
    return document if isinstance(document, dict) else None
