"""On btrfs with its quotas enabled, a volume is a subvolume, which the file system itself keeps from growing.

The limit lies a little above the quota, so that the server still sees the volume pass it, and stops its writers.
"""

import logging
import os
import shutil
import subprocess
from pathlib import Path

log = logging.getLogger(__name__)

MARGIN_SHARE, MARGIN_BYTES = 0.02, 16 * 2**20
_SUBVOLUME_INODE = 256


def make_folder(folder: Path, quota_bytes: int | None) -> None:
    """One without a quota stays a plain folder, since a snapshot of the storage leaves subvolumes out."""
    if not (quota_bytes and _has_quotas(folder.parent)) or _btrfs("subvolume", "create", folder) is None:
        folder.mkdir(mode=0o700)


def set_limit(folder: Path, quota_bytes: int | None) -> None:
    if folder.stat().st_ino == _SUBVOLUME_INODE and _has_quotas(folder):
        limit = "none" if quota_bytes is None else round(quota_bytes * (1 + MARGIN_SHARE)) + MARGIN_BYTES
        # Through its parent, since newer kernels charge the change to the path's own limit, and refuse a full one.
        number = _btrfs("inspect-internal", "rootid", folder)
        if number is None or _btrfs("qgroup", "limit", limit, f"0/{number}", folder.parent) is None:
            log.warning("Cannot set the limit of %s. Its quota is held only by measuring.", folder)


def _has_quotas(folder: Path) -> bool:
    return os.geteuid() == 0 and bool(shutil.which("btrfs")) and _btrfs("qgroup", "show", "-f", folder) is not None


def _btrfs(*arguments: object) -> str | None:
    """What it printed, or None if it failed."""
    done = subprocess.run(["btrfs", *map(str, arguments)], capture_output=True, umask=0o077)
    return None if done.returncode else os.fsdecode(done.stdout).strip()
