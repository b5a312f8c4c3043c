"""The two ways to tell a provider: a program in the folder of providers, or a signed webhook."""

import json
import os
import selectors
import signal
import stat
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from django.conf import settings
from django.utils import timezone

from projects.crypto import decrypt
from projects.errors import Invalid, quoted, suggest
from projects.sealing.keys import KeyMissing
from projects.webhooks.destinations import Target, allowed_addresses, parse_url
from projects.webhooks.hosts import Address
from projects.webhooks.posting import post
from projects.webhooks.signing import signed_headers
from scheduler.scaling.models import NodePool

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_MOST_OUTPUT_BYTES = 2**20
_SHOWN_CHARACTERS = 600


@dataclass(frozen=True, slots=True)
class Ask:
    id: str
    action: Literal["add", "remove"]
    pool: str
    cluster: str
    node: str
    size: int  # of the pool, once this is done
    server: str
    ca_fingerprint: str = ""
    enrolment_token: str = field(default="", repr=False)


class ProviderFailed(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.cause, self.fix = cause, fix


def provider_of(pool: NodePool) -> Callable[[Ask], None]:
    """If this fails, nothing can have reached the provider."""
    try:
        if pool.program:
            return partial(_run, program_path(pool.program))
        target = parse_url(pool.url)
        return partial(_post, target, allowed_addresses(target), decrypt(pool.ciphertext))
    except Invalid as refusal:
        raise ProviderFailed("The provider cannot be called.", refusal.errors[0][1]) from None
    except KeyMissing:
        raise ProviderFailed("The server no longer has the key to the webhook's secret.", "Replace it.") from None


def programs() -> list[str]:
    with suppress(OSError):
        if folder := settings.GPUYARD_PROVIDER_DIR:
            return sorted(it.name for it in Path(folder).iterdir() if it.is_file() and os.access(it, os.X_OK))
    return []


def program_path(name: str) -> Path:
    """Whoever can write to the folder chooses what the server runs. An operator only picks among those."""
    if not settings.GPUYARD_PROVIDER_DIR:
        raise Invalid("Set GPUYARD_PROVIDER_DIR on the server, and put the program there.", field="program")
    if name not in (known := programs()):
        lacks = f"GPUYARD_PROVIDER_DIR has no executable file {quoted(name)}."
        raise Invalid(f"{lacks} {suggest(name, known)}", field="program")
    path = Path(settings.GPUYARD_PROVIDER_DIR).absolute() / name
    for each in (path, path.parent, path.resolve().parent):
        found = each.stat()
        if found.st_mode & stat.S_IWOTH or found.st_uid not in (0, os.geteuid()):
            fix = "Give it to root or to the server's user, and run chmod o-w on it."
            raise Invalid(f"Other users can write to {each}. {fix}", field="program")
    return path


def _run(path: Path, ask: Ask) -> None:
    names = {"id": "request_id", "size": "pool_size"}
    variables = {f"GPUYARD_{names.get(key, key).upper()}": str(value) for key, value in asdict(ask).items()}
    try:
        process = subprocess.Popen(
            [path, ask.action],
            cwd=path.parent,
            env={"PATH": _PATH, "LANG": "C.UTF-8", "HOME": os.environ.get("HOME", "/"), **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        fix = "See that its first line names an interpreter that the server has."
        raise ProviderFailed(f"The program {path.name} cannot be started: {error.strerror}.", fix) from None
    with process:
        output = _output_of(process)
        if overran := process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode == 0:
        return
    said = _last_words(output, ask.enrolment_token)
    doing = f"Asked to {ask.action} {ask.node or 'a node'}, the program {path.name}"
    if overran and len(output) > _MOST_OUTPUT_BYTES:
        raise ProviderFailed(f"{doing} printed over 1 MiB, and was killed.{said}", "Have it print less.")
    if overran:
        fix = "Have it return once the work is under way, or raise GPUYARD_PROVIDER_TIMEOUT_S."
        raise ProviderFailed(f"{doing} was killed after {settings.GPUYARD_PROVIDER_TIMEOUT_S} s.{said}", fix)
    ending = f"exited with {process.returncode}" if process.returncode > 0 else f"died of signal {-process.returncode}"
    fix = "Mend what it reports. It runs as the server's user, and gets none of the server's variables."
    raise ProviderFailed(f"{doing} {ending}.{said}", fix)


def _output_of(process: "subprocess.Popen[bytes]") -> bytes:
    """Until it exits or passes a limit. What it leaves running may keep the pipe open, so its end is not awaited."""
    assert process.stdout is not None
    output, deadline = b"", time.monotonic() + settings.GPUYARD_PROVIDER_TIMEOUT_S
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while time.monotonic() < deadline and len(output) <= _MOST_OUTPUT_BYTES:
            exited = process.poll() is not None
            if not selector.select(0 if exited else 0.1):
                if exited:
                    break
            elif chunk := os.read(process.stdout.fileno(), 2**16):
                output += chunk
            else:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(max(deadline - time.monotonic(), 0))
                break
    return output


def _last_words(output: bytes, token: str) -> str:
    text = output.decode(errors="replace")
    text = text.replace(token, "[token]") if token else text
    words = "".join(char if char.isprintable() else " " for char in text.rstrip()[-_SHOWN_CHARACTERS:]).split()
    return f" It said: {' '.join(words)}" if words else ""


def _post(target: Target, addresses: list[Address], secret: str, ask: Ask) -> None:
    body = json.dumps({"type": f"node.{ask.action}", "timestamp": timezone.now().isoformat(), "data": asdict(ask)})
    outcome = post(target, addresses, signed_headers([secret], ask.id, body), body.encode())
    if outcome.succeeded:
        return
    doing = f"Asked to {ask.action} {ask.node or 'a node'}, the webhook at {target.host}"
    if outcome.status is None:
        raise ProviderFailed(f"{doing} failed. {outcome.error}", "See that the server can reach the receiver.")
    fix = "Give the receiver the pool's secret." if outcome.status in (401, 403) else "Read the receiver's log."
    raise ProviderFailed(f"{doing} answered {outcome.status}.", f"{fix} It must answer 2xx once the work is under way.")
