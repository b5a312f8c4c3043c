import sys

import pytest

from tests.support.stack import ROOT, Stack

DEMO = [sys.executable, ROOT / "manage.py", "up", "--demo"]


@pytest.fixture(scope="package")
def demo_stack():
    with Stack(command=DEMO) as stack:
        yield stack
        stack.stop()  # Its jobs are simulated, and more would arrive while they were being cancelled.
