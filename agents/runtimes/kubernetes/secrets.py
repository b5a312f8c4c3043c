"""A member's Secret: its scripts, its secrets, its registry's login, and its launch for a later agent."""

import base64
import json
import zlib
from pathlib import Path

from agents.errors import CannotStart
from agents.protocol import HUB, Launch, repository_of
from agents.runtimes.driver import job_secrets
from agents.runtimes.inside import HOME, INIT_SCRIPT, NCCL_DEFAULTS, SECRETS, account_files, secret_exports
from agents.runtimes.kubernetes.api import Json

MAX_BYTES = 2**20  # Kubernetes' own limit
VARIABLES = "variables"
_SCRIPTS = {path.stem: path.read_text() for path in sorted(Path(__file__).with_name("scripts").glob("*.sh"))}
SCRIPT_KEYS = (*_SCRIPTS, "init", "secrets", "passwd", "group")


def secret_key(variable: str) -> str:
    return f"env.{variable}"


def secret_data(launch: Launch, *, as_variables: bool) -> dict[str, str]:
    """Raises CannotStart."""
    # These depend on the image's variables, which are known only inside.
    late = "" if "PATH" in launch.env else f'export PATH="{HOME}/.local/bin:$PATH"\n'
    if launch.gpus:
        late += "".join(f'export {name}="${{{name}-{value}}}"\n' for name, value in NCCL_DEFAULTS.items())
    texts = _SCRIPTS | account_files(launch) | {"init": INIT_SCRIPT, "secrets": f"{late}. {SECRETS}/{VARIABLES}\n"}
    texts[VARIABLES] = secret_exports(launch)
    texts[".dockerconfigjson"] = json.dumps({"auths": _logins(launch)})
    if as_variables:
        texts |= {secret_key(name): value for name, value in job_secrets(launch).items()}
    data = {key: text.encode() for key, text in texts.items()}
    data["launch"] = zlib.compress(launch.model_dump_json().encode())
    if (size := sum(map(len, data.values()))) > MAX_BYTES:
        raise CannotStart(
            f"Its secrets, variables and command take {size:,} bytes, and Kubernetes holds {MAX_BYTES:,} for one pod."
        )
    return {key: base64.b64encode(value).decode() for key, value in data.items()}


def secret_manifest(pod: Json, data: dict[str, str]) -> Json:
    """It belongs to the pod, so the cluster removes it with that."""
    metadata = pod["metadata"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": metadata["name"], "labels": metadata["labels"], "ownerReferences": [owner]},
        "type": "kubernetes.io/dockerconfigjson",
        "immutable": True,
        "data": data,
    }


def belongs_to(secret: Json, pod: Json) -> bool:
    return any(owner["uid"] == pod["metadata"]["uid"] for owner in secret["metadata"].get("ownerReferences") or ())


def launch_in(secret: Json) -> Launch:
    """Raises ValueError."""
    try:
        return Launch.model_validate_json(zlib.decompress(base64.b64decode(secret["data"]["launch"])))
    except (KeyError, zlib.error):
        raise ValueError("It holds no launch.") from None


def _logins(launch: Launch) -> Json:
    if launch.registry_login is None:
        return {}
    registry = repository_of(launch.image).partition("/")[0]
    names = {"https://index.docker.io/v1/"} if registry == HUB else {registry, launch.image.partition("/")[0]}
    return dict.fromkeys(sorted(names), launch.registry_login.model_dump())
