"""examples/inference, with its packages and its model fetched beforehand."""

import fcntl
import hashlib
import shlex
import sys
from pathlib import Path

import yaml

from tests.support.images import cache_folder, run
from tests.support.stack import ROOT

EXAMPLE = ROOT / "examples/inference"
QUESTION = {"prompt": "What is the capital of France?", "max_tokens": 12}
ANSWER = "Paris"


def example_job():
    """Its job file, changed to run as a plain process from any folder. The first call downloads about 300 MB."""
    job = yaml.safe_load((EXAMPLE / "job.yaml").read_text())
    del job["image"], job["setup"]
    python, model = _prepared(job["env"]["MODEL"])
    env = {"MODEL": model, "OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    command = f"exec {shlex.join([str(python), str(EXAMPLE / 'serve.py')])}"
    return job | {"command": command, "env": env, "resources": job["resources"] | {"cpus": 0.1}}


def _prepared(name):
    requirements = EXAMPLE / "requirements.txt"
    environment = cache_folder() / f"inference-{hashlib.sha256(requirements.read_bytes()).hexdigest()[:12]}"
    python, note = environment / "bin/python", environment / f"{name.replace('/', '--')}.txt"
    with (cache_folder() / "inference.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (note.exists() and Path(note.read_text()).is_dir()):
            run(sys.executable, "-m", "venv", "--clear", environment)
            run(python, "-m", "pip", "install", "--quiet", "-r", requirements)
            script = "import sys; sys.path.insert(0, sys.argv[1]); import model; print(model.fetch(sys.argv[2]))"
            note.write_text(run(python, "-B", "-c", script, EXAMPLE, name).strip())
    return python, note.read_text()
