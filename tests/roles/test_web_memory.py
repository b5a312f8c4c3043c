import subprocess
import sys

import pytest

# Six threads are alive at once and allocate. Then glibc lists its heaps.
THREADS = """
import ctypes, sys, threading
from portal.config.memory import share_one_heap

if sys.argv[1] == "True":
    share_one_heap()
together = threading.Barrier(6)
threads = [threading.Thread(target=lambda: (bytearray(50_000), together.wait())) for _ in range(6)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
ctypes.CDLL(None).malloc_stats()
"""


@pytest.mark.parametrize("shared", [True, False])
def test_what_one_thread_has_freed_serves_the_others(shared):
    done = subprocess.run(
        [sys.executable, "-c", THREADS, str(shared)], capture_output=True, text=True, check=True, env={}
    )
    heaps = done.stderr.count("Arena ")
    assert heaps == 1 if shared else heaps > 1
