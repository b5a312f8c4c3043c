import socket
from queue import Queue

import pytest

from agents.protocol import HealthCheck
from agents.runtimes.health import HealthChecker

OK, BUSY = (b"HTTP/1.1 %d X\r\nContent-Length: 0\r\n\r\n" % status for status in (204, 503))


def verdicts(answers, count, **check):
    """The first things that a checker tells of a server that answers so. None is a refused connection."""
    answers, told, kept = iter(answers), Queue(), []

    def connect(timeout_s):
        if (answer := next(answers, None)) is None:
            raise ConnectionRefusedError
        ours, theirs = socket.socketpair()
        ours.settimeout(timeout_s)
        theirs.sendall(answer)
        kept.append(theirs)
        return ours

    settings = HealthCheck(**{"path": "/up", "every_s": 0, "timeout_s": 0.05} | check)
    checker = HealthChecker(settings, 8000, connect, lambda: told.put(checker.health))
    checker.start("checker")
    try:
        return [told.get(timeout=60).detail or "healthy" for _ in range(count)]
    finally:
        checker.stop()
        for theirs in kept:
            theirs.close()


def test_it_takes_three_failures_in_a_row_to_be_unhealthy_and_one_success_to_recover():
    answers = [OK, None, None, OK, BUSY, BUSY, BUSY, OK]
    assert verdicts(answers, 3) == ["healthy", "GET /up answered 503.", "healthy"]


@pytest.mark.parametrize(
    ("answer", "check", "said"),
    [
        (None, {}, "Nothing listens on port 8000."),
        (b"", {}, "Port 8000 gave no answer within 0.05 s."),
        (b"SSH-2.0\r\n", {}, "Port 8000 gave no HTTP answer to GET /up."),
        (b"", {"path": None}, "healthy"),
    ],
)
def test_it_says_what_it_found(answer, check, said):
    assert verdicts([answer], 1, failures=1, **check) == [said]
