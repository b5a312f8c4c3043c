"""A clock that can be set wrong and a disk that can fill, for one agent and nothing else on the machine."""

import errno
import shutil
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

DAY_S = 86_400
_ROOMY = 8 * 2**30  # A tmpfs takes memory only for what it holds.


class SkewedClock:
    """The wall clock of the processes that have its `environment`. Needs gcc."""

    def __init__(self, folder):
        folder.mkdir()
        library, self._file = folder / "skew.so", folder / "skew"
        source = Path(__file__).with_name("skewed_clock.c")
        subprocess.run(["gcc", "-shared", "-fPIC", "-Wall", "-Werror", "-o", library, source, "-ldl"], check=True)
        self._file.write_bytes(bytes(16))
        self.environment = {"LD_PRELOAD": str(library), "GPUYARD_SKEW_FILE": str(self._file)}

    def shift(self, seconds):
        with self._file.open("r+b") as file:
            file.write(struct.pack("qq", seconds, 0))

    def wrong_readings(self):
        """Since the last shift."""
        return struct.unpack("qq", self._file.read_bytes())[1]


class Disk:
    """Mounted on an agent's state folder. The agent's own messages go to `output`, which lies elsewhere."""

    def __init__(self, folder, output):
        self._folder, self._output = folder, output

    def __enter__(self):
        self._folder.mkdir(exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={_ROOMY}", "drill", self._folder], check=True)
        (self._folder / "output").symlink_to(self._output)
        return self

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self._folder], check=True)

    @contextmanager
    def full(self):
        self._resize(shutil.disk_usage(self._folder).used + 4 * 2**20)
        try:
            self.top_up()
            yield
        finally:
            self._resize(_ROOMY)
            (self._folder / "ballast").unlink()

    def top_up(self):
        """Takes the room that has come free."""
        with (self._folder / "ballast").open("ab", buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(4096))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def _resize(self, size):
        subprocess.run(["mount", "-o", f"remount,size={size}", self._folder], check=True)
