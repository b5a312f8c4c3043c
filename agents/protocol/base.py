"""What every message is made of."""

from ipaddress import IPv4Address
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

VERSION = 1
RELEASE = "0.2.0"  # of the server and the agent, as in pyproject.toml
URL_PREFIX = "/agent/v1"
SYNC_TASK = "agents.sync"  # Its one argument is the name of the node that should sync now.
MAX_MESSAGE_BYTES = 8 * 2**20
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"


def storable(text: str) -> str:
    # PostgreSQL's text cannot hold NUL.
    return text.replace("\0", "\ufffd")


Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Label = Annotated[str, Field(max_length=200), AfterValidator(storable)]
Sentence = Annotated[str, Field(max_length=2_000), AfterValidator(storable)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Total = Annotated[int, Field(ge=0, lt=2**64)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Port = Annotated[int, Field(ge=1, le=65_535)]
Address = Annotated[str, AfterValidator(lambda text: str(IPv4Address(text)))]
RuntimeName = Literal["docker", "process", "simulated", "kubernetes"]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False, hide_input_in_errors=True)
