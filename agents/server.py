"""The agent's side of the HTTP exchange."""

import json
import shutil
import ssl
from typing import IO, Any, TypeVar
from urllib.parse import urlencode

import urllib3
from pydantic import ValidationError

from agents import protocol
from agents.trust import ADVICE, tls_context

Reply = TypeVar("Reply", bound=protocol.Message)

TIMEOUT = urllib3.Timeout(connect=5, read=30)
TRANSFER_TIMEOUT = urllib3.Timeout(connect=30, read=300)
BLOCK_BYTES = 2**20


class ServerError(Exception):
    """A request failed. `status` is None if no usable answer came."""

    def __init__(self, detail: str, status: int | None = None, problem: dict[str, Any] | None = None) -> None:
        super().__init__(detail)
        self.status = status
        self.problem = problem or {}
        self.code = self.problem.get("code")

    @property
    def final(self) -> bool:
        """Whether the server refused this very request, so that sending it again cannot help."""
        return self.status is not None and 400 <= self.status < 500 and self.status not in (401, 408, 429)


class Server:
    """Safe to share between threads. Connections are kept alive."""

    def __init__(self, url: str, token: str | None = None, authority: str = "") -> None:
        self.url = url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._pool = urllib3.PoolManager(
            maxsize=16, retries=False, timeout=TIMEOUT, blocksize=BLOCK_BYTES, ssl_context=tls_context(authority)
        )

    @classmethod
    def of(cls, credentials: protocol.Credentials) -> "Server":
        return cls(credentials.server, credentials.token, credentials.authority)

    def enrol(self, request: protocol.EnrolRequest) -> protocol.Credentials:
        return self._exchange("/enrol", request, protocol.Credentials)

    def check_token(self) -> None:
        """An empty sync changes nothing. It is refused as invalid, unless the token is refused first."""
        try:
            self._exchange("/sync", protocol.Message(), protocol.SyncReply)
        except ServerError as error:
            if (error.status, error.code) != (400, "invalid"):
                raise

    def sync(self, request: protocol.SyncRequest) -> protocol.SyncReply:
        return self._exchange("/sync", request, protocol.SyncReply)

    def report_cluster(self, report: protocol.ClusterReport) -> protocol.ClusterReply:
        return self._exchange("/cluster", report, protocol.ClusterReply)

    def send_log(self, member_id: int, batch: protocol.LogBatch) -> protocol.LogReceipt:
        return self._exchange(f"/members/{member_id}/logs", batch, protocol.LogReceipt)

    def surveys(self) -> protocol.SurveyOrders:
        return self._exchange("/surveys", protocol.Message(), protocol.SurveyOrders)

    def fences(self, request: protocol.FencesRequest) -> protocol.FencesReply:
        return self._exchange("/fences", request, protocol.FencesReply)

    def send_sizes(self, report: protocol.SurveyReport) -> None:
        self._request("POST", "/sizes", {"Content-Type": "application/json"}, body=report.model_dump_json().encode())

    def sealing_key(self, member_id: int) -> protocol.SealingKey:
        return self._exchange(f"/members/{member_id}/key", protocol.Message(), protocol.SealingKey)

    def volume_key(self, member_id: int, name: str) -> protocol.VolumeKey:
        return self._exchange(f"/members/{member_id}/volumes/{name}/key", protocol.Message(), protocol.VolumeKey)

    def fetch_upload(self, member_id: int, into: IO[bytes]) -> None:
        response = self._request("GET", f"/members/{member_id}/upload", {}, preload_content=False)
        try:
            shutil.copyfileobj(response, into, BLOCK_BYTES)
        except urllib3.exceptions.HTTPError as error:
            raise ServerError(f"The download from {self.url} broke off: {error}") from None
        finally:
            response.close()
            response.release_conn()

    def send_output(self, member_id: int, path: str, file: IO[bytes], size: int) -> None:
        route = f"/members/{member_id}/outputs?{urlencode({'path': path})}"
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
        self._request("PUT", route, headers, body=file, timeout=TRANSFER_TIMEOUT)

    def _exchange(self, route: str, message: protocol.Message, reply: type[Reply]) -> Reply:
        body = message.model_dump_json().encode()
        response = self._request("POST", route, {"Content-Type": "application/json"}, body=body)
        try:
            return reply.model_validate_json(response.data)
        except ValidationError:
            # The validation error would quote the reply, which may hold secrets.
            raise ServerError(f"{self.url} did not answer as a GPUyard server does.") from None

    def _request(self, method: str, route: str, headers: dict[str, str], **options: Any) -> urllib3.BaseHTTPResponse:
        url = self.url + protocol.URL_PREFIX + route
        try:
            response = self._pool.urlopen(method, url, headers=self._headers | headers, redirect=False, **options)
            if response.status < 300:
                return response
            problem = _problem(response.data)
        except urllib3.exceptions.HTTPError as error:
            raise ServerError(self._unreachable(error)) from None
        detail = problem.get("detail") or f"{self.url} answered {response.status} {response.reason}."
        raise ServerError(str(detail), response.status, problem)

    def _unreachable(self, error: urllib3.exceptions.HTTPError) -> str:
        if error.args and isinstance(cause := error.args[0], ssl.SSLCertVerificationError):
            return f"The certificate of {self.url} is not trusted: {cause.verify_message.rstrip('.')}. {ADVICE}"
        said = f"Cannot reach {self.url}: {error.__cause__ or error}"
        if self.url.startswith("http://") and isinstance(error, urllib3.exceptions.ProtocolError):
            return f"{said}. If it has turned on TLS, use https://; an enrolled host runs `gpuyard-agent move`."
        return said


def _problem(body: bytes) -> dict[str, Any]:
    try:
        document = json.loads(body)
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}
