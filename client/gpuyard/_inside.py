"""For a job to call about itself. Outside a job these do nothing, and a server that is away never stops the work."""

import json
import logging
import os
import time
from typing import Any, SupportsFloat

log = logging.getLogger("gpuyard")

PROGRESS_EVERY_S = 1.0
TIMEOUT_S = 5.0
QUIET_AFTER_FAILURE_S = 30.0

_next_report_at = {"progress": 0.0, "checkpoint": 0.0}


def report_progress(done: SupportsFloat, total: SupportsFloat | None = None, message: str = "") -> bool:
    """Call it as often as you like: one call a second is sent, and the last step. Returns whether this one arrived."""
    body = {"done": float(done), "total": None if total is None else float(total), "message": message[:200]}
    return _report("progress", body, pause_s=PROGRESS_EVERY_S, urgent=body["done"] == body["total"])


def report_checkpoint() -> bool:
    """Say that a checkpoint is now whole in GPUYARD_CHECKPOINT_DIR. Returns whether the server heard."""
    return _report("checkpoint", {}, pause_s=0, urgent=False)


def _report(kind: str, body: dict[str, Any], *, pause_s: float, urgent: bool) -> bool:
    url, job_id, token = (os.environ.get(f"GPUYARD_{name}") for name in ("URL", "JOB_ID", "TOKEN"))
    if not (url and job_id and token) or (time.monotonic() < _next_report_at[kind] and not urgent):
        return False
    from urllib.request import Request, urlopen

    from gpuyard._trust import read_authority, tls_context

    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    try:
        request = Request(f"{url}/api/v1/jobs/{job_id}/{kind}", json.dumps(body).encode(), headers)
        ca_file = os.environ.get("GPUYARD_CA_FILE")
        urlopen(request, timeout=TIMEOUT_S, context=tls_context(ca_file and read_authority(ca_file))).close()
    except Exception as error:
        log.warning("Could not report the %s to %s: %s", kind, url, error)
        _next_report_at[kind] = time.monotonic() + QUIET_AFTER_FAILURE_S
        return False
    _next_report_at[kind] = time.monotonic() + pause_s
    return True
