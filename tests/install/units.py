"""Does with the shipped units what systemd would, on a machine whose /etc and /var lie in a folder.

It follows Wants, After, Environment, EnvironmentFile and ExecStart. The units' user and confinement are not applied.
"""

import re
import shlex
import subprocess
from collections import defaultdict
from pathlib import Path

from portal.install.env_file import read_settings
from portal.local.programs import cache_folder, ensure_programs
from tests.install.guide import shell
from tests.support.stack import BIN, PATIENCE_S, ROOT, clean_environment

UNITS = ROOT / "deploy/systemd"


def read_unit(name):
    template, instance = re.sub(r"@\w+", "@", name), name.partition("@")[2].partition(".")[0]
    unit = defaultdict(list)
    for key, value in re.findall(r"^(\w+)=(.*)$", (UNITS / template).read_text(), re.MULTILINE):
        unit[key] += value.replace("%i", instance).split()
    return unit


class Machine:
    def __init__(self, folder, *, namespace=None, env=None):
        self.folder, self.running = folder, {}
        self.prefix = ["nsenter", f"--net=/run/netns/{namespace}"] if namespace else []
        self.env = clean_environment() | (env or {})
        (folder / "etc/gpuyard").mkdir(parents=True)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.stop()
        for log in self.folder.glob("*.log") if kind else ():
            print(f"--- {log}", *log.read_text().splitlines()[-30:], sep="\n")

    def place(self, text):
        places = {
            "/opt/gpuyard/bin": BIN,
            "/usr/bin/redis-server": ensure_programs() / "redis-server",
            "/var/cache/gpuyard": cache_folder(),
            "/etc/gpuyard": self.folder / "etc/gpuyard",
            "/var/lib/gpuyard": self.folder / "var/gpuyard",
        }
        return re.sub("|".join(places), lambda found: str(places[found[0]]), text)

    def run(self, script, *, env_of=None):
        env = self.environment(read_unit(env_of)) if env_of else self.env
        return shell(self.place(script), env, cwd=self.folder, prefix=self.prefix)

    def environment(self, unit):
        env = self.env | dict(self.place(it).split("=", 1) for it in unit["Environment"])
        for name in unit["EnvironmentFile"]:
            file = Path(self.place(name.removeprefix("-")))
            if file.exists() or not name.startswith("-"):
                env |= read_settings(file.read_text(), file)
        return env

    def start(self, name):
        unit = read_unit(name)
        wanted = [it for it in unit["Wants"] if it.startswith("gpuyard")]
        for other in sorted(wanted, key=lambda it: len(set(read_unit(it)["After"]) & set(wanted))):
            self.start(other)
        if unit["Type"] == ["oneshot"]:
            self.run(shlex.join(unit["ExecStart"]), env_of=name)
        elif unit["ExecStart"]:
            with (self.folder / f"{name}.log").open("a") as log:
                command = [*self.prefix, *map(self.place, unit["ExecStart"])]
                self.running[name] = subprocess.Popen(
                    command,
                    env=self.environment(unit),
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )

    def stop(self):
        for process in self.running.values():
            process.terminate()
        for process in self.running.values():
            try:
                process.wait(PATIENCE_S)
            except subprocess.TimeoutExpired:
                process.kill()
        self.running.clear()
