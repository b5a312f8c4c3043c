import sys
from pathlib import Path

import pytest

from portal.local.ports import free_port
from tests.server.conftest import clock  # noqa: F401 - these are fixtures.
from tests.support.gateway import wait_for_service
from tests.web.conftest import web  # noqa: F401
from tests.web.test_browser import page  # noqa: F401

ECHO = [sys.executable, str(Path(__file__).with_name("echo.py"))]
SMALL = {"cpus": 0.1, "memory": "256MB"}


@pytest.fixture(scope="package")
def echoes(stack):
    """The ids of two jobs that ask for the same port, on the host of the shared stack."""
    port = free_port()
    jobs = [stack.submit(command=ECHO, port=port, resources=SMALL) for _ in range(2)]
    for job in jobs:
        wait_for_service(stack, job)
    yield jobs
    for job in jobs:
        stack.api("POST", f"jobs/{job}/cancel")
