"""Which port a job gets on its host's own network."""

import socket

import pytest


@pytest.fixture(scope="module")
def runtime():
    return "process"


@pytest.mark.parametrize("still_listens", [True, False])
def test_a_job_gets_its_port_unless_it_is_taken_and_is_told_if_so(yard, still_listens):
    with socket.create_server(("127.0.0.1", 0)) as earlier:
        port = earlier.getsockname()[1]
        with socket.create_connection(("127.0.0.1", port)):
            earlier.accept()[0].close()  # The side that closes first lingers.
        if not still_listens:
            earlier.close()
        job = yard.submit("echo $GPUYARD_PORT", port=port)
        job.ended()
    given = int(job.texts("stdout")[0])
    told = f"Port {port} is taken on this host, so the job must listen on $GPUYARD_PORT: {given}."
    assert (given == port, job.texts("system")) == ((False, [told]) if still_listens else (True, []))
