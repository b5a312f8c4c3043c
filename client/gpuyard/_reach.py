"""The SDK's calls that reach into a running job."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpuyard._forward import Forward
from gpuyard._http import segment
from gpuyard._part import Part
from gpuyard._records import Job, load

if TYPE_CHECKING:
    from gpuyard._session import Session


@dataclass(frozen=True)
class CommandResult:
    exit_code: int
    stdout: bytes
    stderr: bytes


class Reach(Part):
    def exec(
        self, job_id: int, command: str | Sequence[str], *, input: bytes = b"", rank: int = 0, task: int | None = None
    ) -> CommandResult:
        """Run a command inside a running job, and wait for it. A string goes to `sh -c`."""
        from gpuyard._session import ERRORS, OUTPUT

        words = ["/bin/sh", "-c", command] if isinstance(command, str) else list(command)
        outputs = {OUTPUT: bytearray(), ERRORS: bytearray()}
        with self._session(job_id, command=words, rank=rank, task=task) as session:
            session.feed(io.BytesIO(input).read)
            for channel, data in session.output():
                outputs[channel] += data
        return CommandResult(session.exit_code or 0, bytes(outputs[OUTPUT]), bytes(outputs[ERRORS]))

    def port_forward(
        self,
        job_id: int,
        port: int,
        *,
        local_port: int = 0,
        address: str = "127.0.0.1",
        rank: int = 0,
        task: int | None = None,
    ) -> Forward:
        """Listen here, on any free port by default, and lead each connection to `port` inside a running job."""
        return Forward(lambda: self._session(job_id, port=port, rank=rank, task=task), address, local_port)

    def keep_notebook(self, job_id: int) -> None:
        """Start a notebook's idle time afresh."""
        self._api.send("POST", f"/jobs/{segment(job_id)}/keep")

    def reopen_notebook(self, job_id: int) -> Job:
        """Order a notebook that has ended again, with its files, and give the new job."""
        return load(Job, self._api.send("POST", f"/jobs/{segment(job_id)}/reopen"))

    def _session(self, job_id: int, **request: Any) -> "Session":
        from gpuyard._session import Session

        return Session(self._config, job_id, request)
