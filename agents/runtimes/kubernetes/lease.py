"""A Lease in the agent's namespace lets one process act for a cluster. Any other waits to take over."""

import hashlib
import logging
import secrets
import socket
import threading
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from agents import clock
from agents.runtimes.kubernetes.api import Api, ApiError, Json
from agents.state import write_private

log = logging.getLogger(__name__)

NAME = "gpuyard-agent"
LASTS_S = 20
TRUSTED_S = 15  # The rest is for a request that is on its way.
RENEW_EVERY_S = 2
ANSWER_S = 5


def holder_of(state: Path) -> str:
    """A process that has locked the same state folder knows that its predecessor is dead, and need not wait."""
    path = state / "holder"
    if not path.exists():
        write_private(path, secrets.token_hex(8))
    host = socket.gethostname()
    mark = hashlib.sha256(f"{state} {path.stat().st_ino} {path.read_text()}".encode()).hexdigest()[:10]
    return f"{host[:100]}_{mark}"


class Lease:
    def __init__(self, api: Api, namespace: str, holder: str) -> None:
        self.holder = holder
        self.rival = ""  # who has it instead
        self.lost = False  # a rival has taken it from this process
        self.error: ApiError | None = None
        self._api = api
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._renewed_at: float | None = None
        self._seen: tuple[Json, float] | None = None
        self._released = threading.Event()
        self._turn = threading.Lock()

    @property
    def held(self) -> bool:
        return self._renewed_at is not None and not self.lost and clock.now() - self._renewed_at < TRUSTED_S

    def start(self) -> None:
        threading.Thread(target=self._keep, name="lease", daemon=True).start()

    def release(self) -> None:
        self._released.set()
        if self.held and self._turn.acquire(timeout=1):
            self._renewed_at = None
            with suppress(ApiError):
                lease = self._call("GET", read_s=1)
                if lease["spec"].get("holderIdentity") == self.holder:
                    self._call("PUT", lease | {"spec": lease["spec"] | {"holderIdentity": ""}}, read_s=1)

    def step(self) -> None:
        try:
            self._claim()
            self.error = None
        except ApiError as error:
            if error.status != 409:  # Another has written it meanwhile, and the next step sees who.
                # The holder could not have renewed it during an outage either, so that time does not count.
                self.error, self._seen = error, None

    def _keep(self) -> None:
        while not self.lost:
            with self._turn:
                if self._released.is_set():
                    return
                try:
                    self.step()
                except Exception:
                    log.exception("Cannot renew the lease.")
            self._released.wait(RENEW_EVERY_S if self.held else RENEW_EVERY_S / 4)

    def _claim(self) -> None:
        try:
            lease = self._call("GET")
        except ApiError as error:
            if error.status != 404:
                raise
            lease = {"metadata": {"name": NAME}}
        spec = lease.get("spec", {})
        present = spec.get("holderIdentity")
        # Even if the other has let it go again, it may have started members that this process does not know.
        if spec and present != self.holder and self._renewed_at is not None:
            self.rival, self.lost = present or "Another process", True
            return
        if present and present != self.holder:
            self.rival = present
            # By our own clock, as the holder's need not agree with it.
            if self._seen is None or self._seen[0] != spec:
                self._seen = spec, clock.now()
            if clock.now() - self._seen[1] < LASTS_S:
                return
        began, stamp = clock.now(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        lease["spec"] = spec | {"holderIdentity": self.holder, "leaseDurationSeconds": LASTS_S, "renewTime": stamp}
        self._call("PUT" if "resourceVersion" in lease["metadata"] else "POST", lease)
        self._renewed_at, self.rival = began, ""

    def _call(self, method: str, body: Json | None = None, read_s: float = ANSWER_S) -> Json:
        path = self._leases if method == "POST" else f"{self._leases}/{NAME}"
        return self._api.call(method, path, body, read_s=read_s, retry_for_s=0.1, guarded=False)
