"""docs/install.md as a script, and the operator who follows it."""

import re
import shlex
import subprocess
from contextlib import suppress

import requests

from portal.install.first_settings import PORT
from tests.support.cluster import SERVER_ADDRESS
from tests.support.stack import ENDED, PATIENCE_S, ROOT, wait_until

NAME = "gpus.example.com"
URL = f"https://{SERVER_ADDRESS}:{PORT}"


def commands_under(heading):
    """Those of the heading's first block, for a server that has an address and no name."""
    section = (ROOT / "docs/install.md").read_text().partition(f"# {heading}\n")[2]
    block = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]
    return list(filter(None, block.replace("\\\n", "").replace(NAME, SERVER_ADDRESS).splitlines()))


def command_with(word, heading):
    (found,) = [line for line in commands_under(heading) if word in line]
    return found


def shell(script, env, *, cwd=ROOT, prefix=()):
    done = subprocess.run(
        [*prefix, "sh", "-ec", script], env=env, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 0, f"{script}\n{done.stdout[-5000:]}\n{done.stderr[-5000:]}"
    return done.stdout


class Operator:
    """Signed in as `admin`, with the password that `setup` has printed."""

    def __init__(self, ca_file, printed):
        self.http = requests.Session()
        self.http.trust_env, self.http.verify = False, str(ca_file)
        wait_until(lambda: self.status("/healthz") == 200, "the portal")
        self.http.get(f"{URL}/sign-in/")
        password = re.search(r"Password: (\S+)", printed)[1]
        home = self._send("POST", "/sign-in/", data={"username": "admin", "password": password})
        assert home.url == f"{URL}/", home.text
        self.token = self.api("POST", "tokens", {"name": "laptop"})["token"]

    def status(self, path):
        with suppress(requests.ConnectionError):
            return self.http.get(URL + path, timeout=PATIENCE_S).status_code

    def api(self, method, path, body=None):
        reply = self._send(method, f"/api/v1/{path}", json=body)
        assert reply.ok, reply.text
        return reply.json()

    def enrol_command(self):
        """The guide's, with the token and the fingerprint that the portal gives."""
        given = shlex.split(self.api("POST", "enrolment-tokens")["command"])
        token, fingerprint = (given[given.index(option) + 1] for option in ("--token", "--ca-fingerprint"))
        return command_with(" enrol ", "4. The GPU hosts").replace("gye_...", token).replace("sha256:...", fingerprint)

    def wait_for_nodes(self, count):
        def states():
            return [node["state"] for node in self.api("GET", "nodes")["results"]]

        wait_until(lambda: states() == ["ready"] * count, states)

    def submit(self, image, command, **more):
        resources = {"cpus": 0.25, "memory": "64MB"} | more.pop("resources", {})
        job = {"project": "default", "image": image, "command": command, "resources": resources} | more
        return self.api("POST", "jobs", job)["id"]

    def log(self, job):
        return [line["text"] for line in self.api("GET", f"jobs/{job}/logs")["results"] if line["stream"] != "system"]

    def log_of_success(self, job):
        wait_until(lambda: self.api("GET", f"jobs/{job}")["state"] in ENDED, lambda: self.api("GET", f"jobs/{job}"))
        assert self.api("GET", f"jobs/{job}")["state"] == "succeeded", (self.api("GET", f"jobs/{job}"), self.log(job))
        return self.log(job)

    def call(self, job):
        """The job's page through the gateway, once it serves."""

        def answer():
            with suppress(requests.ConnectionError):
                reply = self.http.get(url, headers={"Authorization": f"Bearer {self.token}"}, timeout=PATIENCE_S)
                return reply.ok and reply.text

        url = wait_until(lambda: self.api("GET", f"jobs/{job}")["service_url"], "its address")
        return wait_until(answer, f"an answer at {url}")

    def _send(self, method, path, **options):
        secret = next(cookie.value for cookie in self.http.cookies if cookie.name.endswith("csrftoken"))
        headers = {"X-CSRFToken": secret, "Origin": URL}
        return self.http.request(method, URL + path, headers=headers, timeout=PATIENCE_S, **options)
