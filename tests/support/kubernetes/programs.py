"""The test cluster's programs, and the way in which they are run."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from portal.local import programs

VERSION = "1.34.3"
PACKAGES = [*(f"kubernetes-{part} =={VERSION}" for part in ("server", "node", "client")), "etcd ==3.4.16"]
CNI_FOLDER = Path("/usr/lib/cni")


def ensure_programs():
    """Returns the folder of Kubernetes' programs. The first call downloads them."""
    needed = ("containerd", "ctr", "runc", "ip", "nsenter", "setpriv", "unshare", CNI_FOLDER / "bridge")
    missing = [str(program) for program in needed if not shutil.which(program)]
    if missing or os.geteuid() != 0:
        raise RuntimeError(
            "Kubernetes tests need root, containerd, containernetworking-plugins and iproute2. "
            f"Missing: {missing or 'root'}."
        )
    wanted = programs._Wanted(f"Kubernetes {VERSION}", PACKAGES, "Check the network.")
    return programs._ensure(programs.cache_folder() / f"kubernetes-{VERSION}", wanted, print)


class Daemons:
    """Programs that log into one folder, and die with the test run even if that is killed."""

    def __init__(self, folder):
        self._folder, self._running = folder, {}
        # The kernel ends a child with the thread that started it, so this thread starts them all.
        self._parent = ThreadPoolExecutor(1)

    def start(self, name, namespace, *command):
        prefix = ["setpriv", "--pdeathsig", "KILL", "nsenter", f"--net=/run/netns/{namespace}"]
        # Fewer garbage collections, as processor time is scarcer than memory.
        options = {"env": {"PATH": os.environ["PATH"], "GOGC": "300"}, "cwd": self._folder, "start_new_session": True}
        with (self._folder / f"{name}.log").open("ab") as log:
            options |= {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._running[name] = self._parent.submit(subprocess.Popen, [*prefix, *command], **options).result()
        return self._running[name]

    def kill(self, name):
        process = self._running.pop(name)
        process.kill()
        process.wait()

    def check(self):
        ended = [name for name, process in self._running.items() if process.poll() is not None]
        assert not ended, f"Of the test cluster, {ended} ended:\n{self.logs()}"

    def logs(self):
        tails = {log.name: log.read_text(errors="replace").splitlines()[-15:] for log in self._folder.glob("*.log")}
        return "\n".join(line[:400] for name in sorted(tails) for line in (f"--- {name}", *tails[name]))

    def close(self):
        for name in list(self._running):
            self.kill(name)
        self._parent.shutdown()
