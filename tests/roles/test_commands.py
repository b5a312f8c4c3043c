import io

import pytest
from django.contrib.auth import authenticate
from django.core.management import CommandError, call_command

from billing.models import Rate
from portal.roles import database, options
from portal.roles.options import RoleError
from portal.tls.authority import Authority
from projects.models import ApiToken, Project, User


@pytest.mark.django_db(transaction=True)
def test_setup_founds_a_pool_once_with_the_given_password(settings, monkeypatch, tmp_path):
    def setup(password):
        monkeypatch.setenv("GPUYARD_ADMIN_PASSWORD", password)
        call_command("setup", "--client-config", tmp_path / "client.toml", stdout=(said := io.StringIO()))
        assert password not in said.getvalue()
        return [model.objects.count() for model in (User, Project, ApiToken, Rate)]

    settings.GPUYARD_PUBLIC_URL = "http://127.0.0.1:8000"
    monkeypatch.setattr(database, "migrate", lambda: None)  # The test of two machines migrates.
    with pytest.raises(CommandError, match=r"GPUYARD_ADMIN_PASSWORD will not do.*too short"):
        setup("brief")
    made = setup("the first password")
    assert (made[:3], made[3] > 0) == ([1, 1, 1], True)
    assert setup("a later password") == made
    assert authenticate(username="admin", password="the first password").is_superuser


@pytest.mark.parametrize("text", ["8000", "0.0.0.0", "0.0.0.0:0", "::1:8000", "http://0.0.0.0:8000", "a:70000"])
def test_an_address_to_listen_on_needs_a_host_and_a_port(monkeypatch, text):
    assert str(options.listener("GPUYARD_WEB_LISTEN", "[::1]:8000")) == "[::1]:8000"
    monkeypatch.setenv("GPUYARD_WEB_LISTEN", text)
    with pytest.raises(RoleError, match="GPUYARD_WEB_LISTEN must be an address and a port"):
        options.listener("GPUYARD_WEB_LISTEN", "[::1]:8000")


def test_a_certificate_that_cannot_be_used_is_named(monkeypatch, tmp_path):
    ours, other = (Authority.of(tmp_path / "tls").issue(["localhost"]) for _ in range(2))
    (tmp_path / "chain").write_text(ours.chain_pem)
    monkeypatch.setenv("GPUYARD_TLS_CERT", str(tmp_path / "chain"))
    monkeypatch.setenv("GPUYARD_TLS_KEY", str(tmp_path / "key"))
    with pytest.raises(RoleError, match=r"Cannot read .*key: No such file"):
        options.certificate()
    (tmp_path / "key").write_text(other.key_pem)
    with pytest.raises(RoleError, match="are not a certificate and its key"):
        options.certificate()
    (tmp_path / "key").write_text(ours.key_pem)
    assert options.certificate().key == tmp_path / "key"
