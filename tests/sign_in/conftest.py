import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from portal.local.ports import free_port
from tests.server.conftest import clock  # noqa: F401 - it is a fixture.
from tests.support.stack import clean_environment, wait_until
from tests.web.conftest import web  # noqa: F401 - and so is this.

CLIENT = {"client_id": "gpuyard", "client_secret": "a+b/c%41:d"}


def new_key():
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()


class Provider:
    def __init__(self, folder):
        self.folder, self.port, self.state = folder, free_port(), {}
        self.issuer = f"http://localhost:{self.port}/o"  # To a browser, another site than the portal's 127.0.0.1.
        self.settings = {f"GPUYARD_OIDC_{name.upper()}": it for name, it in (CLIENT | {"issuer": self.issuer}).items()}
        self.set(client=CLIENT, key=new_key(), returns=["http://testserver/sign-on/return/"])
        self.reset()

    def reset(self):
        self.set(people={}, down=False, hangs=False, refuses_with=None, forged_key=None)

    def set(self, **changes):
        self.state |= changes
        (self.folder / "next.json").write_text(json.dumps(self.state))
        (self.folder / "next.json").replace(self.folder / "state.json")

    def knows(self, name, **claims):
        """The claims go in the person's ID tokens, over the toolkit's own."""
        usual = {"sub": f"id-of-{name}", "preferred_username": name, "email": f"{name}@corp.test"}
        self.set(people=self.state["people"] | {name: usual | {"email_verified": True} | claims})

    def answers(self):
        with suppress(requests.ConnectionError):
            return requests.get(f"{self.issuer}/.well-known/openid-configuration").ok


@pytest.fixture(scope="module")
def running_provider(tmp_path_factory):
    provider = Provider(tmp_path_factory.mktemp("provider"))
    command = [sys.executable, Path(__file__).with_name("provider_site.py"), provider.folder, str(provider.port)]
    with subprocess.Popen(command, env=clean_environment()) as process:
        try:
            wait_until(lambda: process.poll() is not None or provider.answers(), "the provider")
            assert process.poll() is None
            yield provider
        finally:
            process.kill()


@pytest.fixture
def provider(running_provider):
    running_provider.reset()
    return running_provider
