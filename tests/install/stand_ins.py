"""Images under the names that deploy/ uses, made without a registry.

They hold the real programs, with the users, folders and variables that the published images document. Grafana has none.
"""

import io
import json
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from portal.local import programs
from tests.support import images
from tests.support.stack import ROOT

POSTGRES_ENTRY = """\
if [ ! -s "$PGDATA/PG_VERSION" ]; then
    initdb --no-sync --username "$POSTGRES_USER" --pwfile "$POSTGRES_PASSWORD_FILE" $POSTGRES_INITDB_ARGS
    echo "CREATE DATABASE $POSTGRES_USER" | postgres --single postgres
fi
exec "$@"
"""


def compose_program():
    wanted = programs._Wanted("Docker Compose", ["docker-compose >=2.24"], "Check the network.")
    return programs._ensure(programs.cache_folder() / "docker-compose", wanted, print) / "docker-compose"


def add_base(engine, name, scratch):
    """Debian with Python. The engine has no network, so wheels and conda-forge's programs wait inside."""
    wheels = images.cache_folder() / "server-wheels"
    pip = [Path(sys.base_prefix) / "bin/python3", "-m", "pip"]
    if subprocess.run([*pip, "--version"], capture_output=True).returncode:
        pip = [shutil.which("pip") or "pip3"]
    wanted = ["--python-version", "3.11", "--only-binary", ":all:", "-r", ROOT / "requirements.txt", "hatchling"]
    # pip judges markers by its own Python, and Debian's is old enough to need this.
    wanted += re.findall(r"^async-timeout==\S+", (ROOT / "requirements.txt").read_text(), re.MULTILINE)
    images.run(*pip, "download", "--dest", wheels, *wanted)
    with tarfile.open(scratch / "base.tar", "w") as base, tarfile.open(images._pytorch_archive()) as debian:
        for entry in debian:
            if not entry.name.startswith(("./usr/local/bin/", "./usr/local/lib/python3.11/dist-packages/")):
                base.addfile(entry, debian.extractfile(entry) if entry.isreg() else None)
        base.add("/usr/share/zoneinfo", "./usr/share/zoneinfo")
        base.add(wheels, "./opt/wheels")
        base.add(shutil.which("prometheus"), "./usr/bin/prometheus")
        for prefix in (programs.ensure_programs().parent, programs.ensure_proxy().parent.parent):
            base.add(prefix, f".{prefix}")  # They know where they were installed.
            link = tarfile.TarInfo(f"./opt/gpuyard/{prefix.name}")
            link.type, link.linkname = tarfile.SYMTYPE, str(prefix)
            base.addfile(link)
    with (scratch / "base.tar").open("rb") as archive:
        path = "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"
        offline = "ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/opt/wheels"
        images.import_image(engine, name, archive, [path, offline])
    (scratch / "base.tar").unlink()


def add_servers(engine, base, names):
    """`names` has each service's image."""

    def account(user):
        return f"echo {user}:x:999:999::/tmp:/bin/sh >>/etc/passwd"

    path, data = f"PATH={programs.ensure_programs()}:/usr/bin:/bin", "/var/lib/postgresql/data"
    entry = json.dumps(["sh", "-ec", POSTGRES_ENTRY, "entry"])
    recipes = {
        "postgres": [
            f"RUN {account('postgres')} && install -d -m 1777 -o 999 {data}",
            f"ENV {path} PGDATA={data}",
            f"ENTRYPOINT {entry}",
        ],
        "redis": [f"RUN {account('redis')}", f"ENV {path}"],
        "prometheus": [
            "RUN install -d -o nobody /prometheus",
            "USER nobody",
            "WORKDIR /prometheus",
            'ENTRYPOINT ["prometheus"]',
        ],
        "grafana": ["USER 472", 'ENTRYPOINT ["sleep", "infinity"]', "STOPSIGNAL SIGKILL"],
    }
    for service, lines in recipes.items():
        recipe = io.BytesIO("\n".join([f"FROM {base}", *lines]).encode())
        said = list(engine.api.build(fileobj=recipe, tag=names[service], rm=True, decode=True))
        assert not any("error" in line for line in said), said
