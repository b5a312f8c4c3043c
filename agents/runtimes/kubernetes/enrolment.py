"""The agent's credentials live in a Secret as well as in its state folder, which a pod loses when it is replaced."""

import base64
import hashlib
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from agents.enrolment import enrol_with
from agents.errors import AgentError
from agents.protocol import Credentials
from agents.runtimes.kubernetes.api import Api, ApiError
from agents.runtimes.kubernetes.lease import NAME
from agents.server import Server, ServerError
from agents.state import CREDENTIALS_FILE, load_credentials, save_credentials

log = logging.getLogger(__name__)

PAUSE_S = 2


@dataclass(frozen=True)
class Joining:
    server: str = ""
    token: str = ""
    name: str = "kubernetes"
    ca_fingerprint: str | None = None
    ca_file: Path | None = None


class Foreign(Exception):
    """The Secret holds the credentials of another agent."""


class Safe:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self._namespace = namespace
        self._secrets = f"/api/v1/namespaces/{namespace}/secrets"

    def read(self) -> Credentials | None:
        secret = self._api.find(f"{self._secrets}/{NAME}") or {}
        try:
            return Credentials.model_validate_json(base64.b64decode(secret["data"][CREDENTIALS_FILE]))
        except (KeyError, ValueError):
            return None

    def keep(self, credentials: Credentials) -> None:
        """Raises ApiError and Foreign."""
        if (kept := self.read()) == credentials:
            return
        # Its pods would be taken for strays and deleted, so only an agent that its server has given up is replaced.
        if kept and kept.token != credentials.token and _is_accepted(kept) is not False:
            raise Foreign(f"The namespace {self._namespace} belongs to the agent {kept.name} of {kept.server}.")
        data = {CREDENTIALS_FILE: base64.b64encode(credentials.model_dump_json().encode()).decode()}
        secret = self._api.find(f"{self._secrets}/{NAME}")
        if secret:
            self._api.call(
                "PUT", f"{self._secrets}/{NAME}", secret | {"data": secret.get("data", {}) | data}, guarded=False
            )
        else:
            self._api.call("POST", self._secrets, {"metadata": {"name": NAME}, "data": data}, guarded=False)


def home_file(state: Path, credentials: Credentials) -> Path:
    """It has the identity of the cluster for which these credentials are, once they have been kept there."""
    return state / f"cluster-{hashlib.sha256(credentials.token.encode()).hexdigest()[:16]}"


def home_of(state: Path, credentials: Credentials) -> str:
    path = home_file(state, credentials)
    return path.read_text() if path.exists() else ""


def find_credentials(joining: Joining, state: Path, safe: Safe) -> Credentials:
    """It enrols even while the cluster cannot be reached, as only then can the server be told why."""
    said = ""
    while True:
        unread = None
        try:
            for known in _known(joining, state, safe):
                if _is_accepted(known) is not False:
                    if joining.token:
                        log.info("This agent is enrolled already, as %s, so the token is not used.", known.name)
                    save_credentials(state, known)
                    return known
        except ApiError as error:
            unread = error
        try:
            save_credentials(state, credentials := _enrol(joining))
            return credentials
        except AgentError as error:
            if unread is None:
                raise
            if said != (said := f"{error} The credentials that the cluster may hold cannot be read: {unread}"):
                log.warning("%s", said)
        time.sleep(PAUSE_S)


def _known(joining: Joining, state: Path, safe: Safe) -> Iterator[Credentials]:
    if (state / CREDENTIALS_FILE).exists():
        yield _at(joining, load_credentials(state), f"{state} belongs", "Give another --state")
    if kept := safe.read():
        yield _at(joining, kept, "The agent's namespace belongs", "Give another --namespace")


def _at(joining: Joining, known: Credentials, place: str, advice: str) -> Credentials:
    if joining.server not in ("", known.server):
        raise AgentError(
            f"{place} to the agent {known.name} of {known.server}. {advice}. If only the server's address has changed, "
            "revoke the agent, delete its state folder and its Secret, and join with a new token for the same cluster."
        )
    return known


def _is_accepted(credentials: Credentials) -> bool | None:
    """None if the server does not say."""
    try:
        Server.of(credentials).check_token()
    except ServerError as error:
        return False if error.status == 401 else None
    return True


def _enrol(joining: Joining) -> Credentials:
    if not (joining.server and joining.token):
        raise AgentError("This agent is not enrolled, or is revoked. Give --server, and a --token from the portal.")
    credentials = enrol_with(
        joining.server, joining.token, joining.name, joining.ca_fingerprint, joining.ca_file, kubernetes=True
    )
    log.info("Enrolled as %s.", credentials.name)
    return credentials
