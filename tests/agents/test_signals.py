import signal
import subprocess
import sys

UNDER_NOHUP = """
import os, signal, subprocess
from agents.signals import keep_ignoring_to_ourselves
signal.signal(signal.SIGHUP, signal.SIG_IGN)
keep_ignoring_to_ourselves()
os.kill(os.getpid(), signal.SIGHUP)
print(subprocess.call(["sh", "-c", "kill -HUP $$"]))
"""


def test_an_agent_under_nohup_outlives_a_hang_up_and_a_user_s_command_does_not():
    assert int(subprocess.check_output([sys.executable, "-c", UNDER_NOHUP])) == -signal.SIGHUP
