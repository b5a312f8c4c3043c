import os
import re
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial

import click

from gpuyard import Client
from gpuyard._session import ERRORS, Session
from gpuyard.cli import _options
from gpuyard.cli._terminal import note, say

LOOK_EVERY_S = 5

_rank_option = click.option(
    "--rank", metavar="N", type=click.IntRange(0), default=0, help="The node of the job, from 0.  [default: 0]"
)
_task_option = click.option(
    "--task", metavar="INDEX", type=click.IntRange(0), help="The task of an array, or the replica of a service."
)


@click.command()
@_options.job_argument
@click.argument("command", nargs=-1)
@_rank_option
@_task_option
@click.option("-t/-T", "--tty/--no-tty", default=None, help="Use a terminal.  [default: if input and output are one]")
@click.option("-i", "--interactive", is_flag=True, hidden=True, expose_value=False)  # `-it` is many people's habit.
@_options.config_option
def exec(job_id: int, command: tuple[str, ...], rank: int, task: int | None, tty: bool | None) -> None:
    """Open a shell in a running job, or run a command there.

    \b
    gpuyard exec 12
    gpuyard exec 12 --rank 1 -- nvidia-smi

    It exits with the command's code.
    """
    terminal = os.isatty(0) and os.isatty(1) if tty is None else tty
    request = {"command": command, "terminal": _size() if terminal else None, "rank": rank, "task": task}
    with (
        _options.connect()._session(job_id, **request) as session,
        _raw_terminal(session) if terminal and os.isatty(0) else nullcontext(),
    ):
        _converse(session)
    raise click.exceptions.Exit(session.exit_code or 0)


class _Ports(click.ParamType):
    name = "ports"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> tuple[int, int]:
        if found := re.fullmatch(r"(?:([0-9]{0,5}):)?([0-9]{1,5})", str(value).strip()):
            local, remote = int(found[2] if found[1] is None else found[1] or 0), int(found[2])
            if local <= 65_535 and 1 <= remote <= 65_535:
                return local, remote
        self.fail(f"{value!r} is not a port. Write it like 6006, or 16006:6006 for another one here.", param, ctx)


@click.command("port-forward")
@_options.job_argument
@click.argument("ports", metavar="[LOCAL:]PORT...", nargs=-1, required=True, type=_Ports())
@_rank_option
@_task_option
@click.option(
    "--address", default="127.0.0.1", show_default=True, help="Where to listen. Whoever reaches it is let in."
)
@click.option("--stdio", is_flag=True, help="Join one port to input and output instead, as for ssh's ProxyCommand.")
@_options.config_option
def port_forward(
    job_id: int, ports: tuple[tuple[int, int], ...], rank: int, task: int | None, address: str, stdio: bool
) -> None:
    """Reach a running job's ports from this machine.

    \b
    gpuyard port-forward 12 6006
    gpuyard port-forward 12 2222:2022 :8080

    `:PORT` takes any free port here. It ends with the job, or with Ctrl-C.
    """
    client = _options.connect()
    if stdio:
        if len(ports) > 1:
            raise click.UsageError("--stdio takes one port.")
        with client._session(job_id, port=ports[0][1], rank=rank, task=task) as session:
            _converse(session)
        return
    with ExitStack() as forwards:
        for local, remote in ports:
            forward = client.port_forward(job_id, remote, local_port=local, address=address, rank=rank, task=task)
            forwards.enter_context(forward)
            say(f"{address}:{forward.port} leads to port {remote} of job {job_id}.")
        sys.stdout.flush()
        note("Press Ctrl-C to stop.")
        _wait_for_end(client, job_id)


def _wait_for_end(client: Client, job_id: int) -> None:
    while not client._job(job_id, float("inf")).ended:
        time.sleep(LOOK_EVERY_S)
    note(f"Job {job_id} has ended.")


def _converse(session: Session) -> None:
    session.feed(partial(os.read, 0))
    for channel, data in session.output():
        stream = sys.stderr.buffer if channel == ERRORS else sys.stdout.buffer
        stream.write(data)
        stream.flush()


def _size() -> dict[str, int]:
    size = shutil.get_terminal_size()
    return {"rows": size.lines, "columns": size.columns}


@contextmanager
def _raw_terminal(session: Session) -> Iterator[None]:
    """Keys go to the job as they are, Ctrl-C among them."""
    if sys.platform == "win32":
        yield
        return
    import termios
    import tty

    before = termios.tcgetattr(0)
    # A handler may interrupt this thread while it holds the socket's lock.
    signal.signal(
        signal.SIGWINCH, lambda *_: threading.Thread(target=session.tell, args=[_size()], daemon=True).start()
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    tty.setraw(0, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)
