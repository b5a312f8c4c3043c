"""Trades a one-time token for credentials, for a host or for a cluster."""

from pathlib import Path

from pydantic import ValidationError

from agents.errors import AgentError
from agents.protocol import Credentials, EnrolRequest
from agents.server import Server, ServerError
from agents.trust import choose_authority


def enrol_with(
    url: str, token: str, name: str, fingerprint: str | None, ca_file: Path | None, *, kubernetes: bool = False
) -> Credentials:
    authority = choose_authority(url, fingerprint, ca_file)
    try:
        request = EnrolRequest(token=token.strip(), name=name, kubernetes=kubernetes)
        credentials = Server(url, authority=authority).enrol(request)
    except ValidationError:
        raise AgentError("--token is not an enrolment token. Copy it again from the portal.") from None
    except ServerError as error:
        raise AgentError(f"Enrolment failed. {error}") from None
    # This address is known to work from here, whatever the server believes its own to be.
    return credentials.model_copy(update={"server": url, "authority": authority})
