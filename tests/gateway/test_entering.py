"""`gpuyard exec` and `gpuyard port-forward`, into jobs of the process runtime."""

import os
import re
import socket
import subprocess
import sys

import pytest
import requests

import gpuyard
from portal.local.ports import free_port
from tests.client.terminal import Terminal
from tests.gateway.conftest import SMALL
from tests.support.gateway import service_url
from tests.support.stack import BIN, wait_until


@pytest.fixture
def sdk(stack):
    with gpuyard.Client(stack.url, stack.token) as client:
        yield client


def audited(stack, job, action):
    records = stack.all("audit?project=default")
    return [it["details"] for it in records if (it["target"], it["action"]) == (f"job:{job}", action)]


def test_a_command_has_its_pipes_its_exit_code_and_a_record(stack, echoes):
    script = "cat; echo $GPUYARD_JOB_ID >&2; exit 7"
    data = os.urandom(5_000_000)
    done = stack.client("exec", echoes[0], "--", "sh", "-c", script, input=data, text=False)
    assert (done.returncode, done.stderr) == (7, b"%d\n" % echoes[0])
    assert done.stdout == data
    assert f"sh -c '{script}'" in [it["command"] for it in audited(stack, echoes[0], "job.entered")]
    wait_until(lambda: 7 in [it["exit_code"] for it in audited(stack, echoes[0], "job.left")], "the second record")


def test_a_command_that_reads_no_input_or_leaves_a_child_still_ends(sdk, echoes):
    assert sdk.exec(echoes[0], "sleep 600 & echo done", input=b"x" * 5_000_000) == gpuyard.CommandResult(
        0, b"done\n", b""
    )
    assert sdk.exec(echoes[0], ["no-such-program"]).exit_code == 127


def test_a_shell_has_a_terminal_that_takes_ctrl_c(stack, echoes):
    with Terminal(
        "exec", echoes[0], env=stack.client_env | {"LINES": "31", "COLUMNS": "97"}, cwd=stack.folder
    ) as shell:
        shell.type("stty size; sh -c 'echo asleep-$((1+1)); exec sleep 600'\n")
        shell.expect("31 97")
        shell.expect("asleep-2")
        shell.type("\x03")
        shell.expect("^C")
        shell.type("exit 5\n")
        assert shell.exit_code() == 5


def test_a_command_is_hung_up_when_its_user_goes(stack, echoes):
    command = [BIN / "gpuyard", "exec", str(echoes[0]), "--", "sh", "-c", "echo $$; exec sleep 600"]
    with subprocess.Popen(command, env=stack.client_env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        pid = int(client.stdout.readline())
        client.kill()
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"), "the command to end")


def test_refusals_name_their_cause(stack, sdk, echoes):
    ended = stack.wait_for_job(stack.submit(command="true", resources=SMALL))["id"]
    for job, options, words in [
        (ended, {}, "is not running: it is succeeded"),
        (echoes[0], {"rank": 1}, "has only rank 0"),
        (echoes[0], {"task": 2}, "has only one task"),
        (10**9, {}, "There is no job"),
    ]:
        with pytest.raises(gpuyard.ApiError, match=words):
            sdk.exec(job, "true", **options)
    with pytest.raises(gpuyard.AuthenticationError):
        gpuyard.Client(stack.url, "wrong").exec(echoes[0], "true")
    teammate = stack.api("POST", "projects/default/service-accounts", {"name": "mate", "role": "member"})["token"]
    with pytest.raises(gpuyard.ApiError, match="Only the member who submitted it"):
        gpuyard.Client(stack.url, teammate).port_forward(echoes[0], 80)


def test_a_forwarded_port_carries_many_connections_with_one_record(stack, echoes):
    port = stack.request("GET", service_url(stack, echoes[0])).json()["port"]
    command = [BIN / "gpuyard", "port-forward", str(echoes[0]), f":{port}"]
    with subprocess.Popen(command, env=stack.client_env, stdout=subprocess.PIPE, text=True) as client:
        try:
            address = re.match(r"127\.0\.0\.1:[0-9]+", client.stdout.readline())[0]
            sizes = [requests.post(f"http://{address}/", data=b"x" * size).json()["size"] for size in (1, 4_000_000)]
        finally:
            client.terminate()
    assert sizes == [1, 4_000_000]
    assert [it["port"] for it in audited(stack, echoes[0], "job.port_forwarded")].count(port) == 1


def test_a_reply_still_comes_after_the_sender_has_finished(sdk, echoes):
    port = free_port()
    server = (
        f"import os, socket; s = socket.create_server(('127.0.0.1', {port})); os.fork() and exit()\n"
        "while c := s.accept()[0]: c.sendall(c.makefile('rb').read()[::-1]); c.close()"
    )
    assert sdk.exec(echoes[0], [sys.executable, "-c", server]).exit_code == 0
    with sdk.port_forward(echoes[0], port) as forward, socket.create_connection(("127.0.0.1", forward.port)) as local:
        local.sendall(b"abc")
        local.shutdown(socket.SHUT_WR)
        assert local.makefile("rb").read() == b"cba"


def test_a_port_of_another_process_on_the_host_is_not_the_jobs(stack, echoes):
    others = stack.request("GET", service_url(stack, echoes[1])).json()["port"]
    done = stack.client("port-forward", "--stdio", echoes[0], others)
    assert (done.returncode, done.stderr) == (1, f"Error: Nothing in the job listens on port {others}.\n")
