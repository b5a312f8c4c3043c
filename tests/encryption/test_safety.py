import asyncio
import base64
import subprocess
import sys

import pytest
from cryptography.fernet import Fernet

from portal.config.connections import verifying_redis_url
from portal.config.proxies import believing
from portal.local.ports import free_port
from portal.safety.verdict import judge, require_safety
from tests.support.stack import PATIENCE_S, ROOT, clean_environment

# Nothing here connects to any of these.
SAFE = {
    "GPUYARD_TRIAL": False,
    "SECRET_KEY": Fernet.generate_key().decode(),
    "ALLOWED_HOSTS": ["gpus.example.com"],
    "GPUYARD_PUBLIC_URL": "https://gpus.example.com",
    "GPUYARD_GATEWAY_URL": "https://gateway.example.com",
    "REDIS_URL": verifying_redis_url("rediss://:password@redis.example.com", ""),
}


@pytest.fixture
def production(settings, monkeypatch, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    for name, value in SAFE.items():
        setattr(settings, name, value)
    for name in ("PGHOST", "PGHOSTADDR", "PGSSLMODE", "PGSERVICE", "FORWARDED_ALLOW_IPS"):
        monkeypatch.delenv(name, raising=False)
    return settings


def refused():
    return [risk.name for risk in judge().refused]


@pytest.mark.parametrize(
    ("name", "value", "risks"),
    [
        ("SECRET_KEY", "", [""]),
        ("SECRET_KEY", "change-me", ["weak-secret-key"]),
        ("SECRET_KEY", "ab" * 40, ["weak-secret-key"]),
        ("GPUYARD_AUDIT_KEYS", ["short"], ["weak-audit-key"]),
        ("GPUYARD_AUDIT_KEYS", [SAFE["SECRET_KEY"], "short"], []),
        ("GPUYARD_ENCRYPTION_KEYS", [], [""]),
        ("GPUYARD_ENCRYPTION_KEYS", [SAFE["SECRET_KEY"], "no key"], [""]),
        (
            "GPUYARD_ENCRYPTION_KEYS",
            [base64.b64encode(b"the quick brown fox jumps over a").decode()],
            ["weak-encryption-key"],
        ),
        ("DEBUG", True, ["debug"]),
        ("ALLOWED_HOSTS", ["gpus.example.com", "*"], ["any-host"]),
        ("GPUYARD_PUBLIC_URL", "http://gpus.example.com", ["plain-portal"]),
        ("GPUYARD_PUBLIC_URL", "http://localhost.example.com", ["plain-portal"]),
        ("GPUYARD_PUBLIC_URL", "", ["plain-portal"]),
        ("GPUYARD_PUBLIC_URL", "http://127.0.0.1:8000", ["plain-portal"]),
        ("GPUYARD_GATEWAY_URL", "http://10.0.0.5:18000", ["plain-gateway"]),
        ("GPUYARD_GATEWAY_URL", "", []),
        ("GPUYARD_CA_FILE", "/no/such/file", [""]),
        ("GPUYARD_TRUSTED_PROXIES", ["10.0.0.0/8", "::1"], []),
        ("GPUYARD_TRUSTED_PROXIES", ["*"], ["any-proxy"]),
        ("GPUYARD_TRUSTED_PROXIES", ["::/0"], ["any-proxy"]),
        ("GPUYARD_TRUSTED_PROXIES", ["proxy.example.com"], [""]),
        ("REDIS_URL", "redis://127.0.0.1:6379/0", []),
        ("REDIS_URL", "redis://redis.example.com", ["plain-redis", "open-redis"]),
        ("REDIS_URL", verifying_redis_url("rediss://:x@r.example.com?ssl_cert_reqs=none", ""), ["unverified-redis"]),
        (
            "REDIS_URL",
            verifying_redis_url("rediss://:x@r.example.com?ssl_check_hostname=False", ""),
            ["unverified-redis"],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isupper() else "",
)
def test_each_risk_is_found_and_nothing_else(production, name, value, risks):
    assert refused() == []
    setattr(production, name, value)
    assert refused() == risks


@pytest.mark.parametrize(
    ("host", "options", "is_safe"),
    [
        ("", {}, True),
        ("/run/postgresql", {}, True),
        ("::1", {}, True),
        ("db.example.com", {"sslmode": "verify-full"}, True),
        ("db.example.com", {}, False),
        ("db.example.com", {"sslmode": "require"}, False),
        ("db.example.com", {"sslmode": "verify-ca"}, False),
        ("localhost,db.example.com", {}, False),
        ("localhost", {"hostaddr": "10.0.0.5"}, False),
    ],
)
def test_a_database_off_loopback_must_be_verified_in_full(production, monkeypatch, host, options, is_safe):
    monkeypatch.setitem(production.DATABASES["default"], "HOST", host)
    monkeypatch.setitem(production.DATABASES["default"], "OPTIONS", options)
    assert refused() == ([] if is_safe else ["unverified-database"])


def test_a_plain_redis_that_hosts_reach_is_a_risk_though_the_server_has_it_on_loopback(production):
    production.REDIS_URL, production.GPUYARD_AGENT_REDIS_ADDRESS = "redis://:x@127.0.0.1", "10.0.0.5:6379"
    assert refused() == ["plain-redis"]


def test_a_risk_is_accepted_only_by_its_own_name_and_a_missing_key_never(production, caplog):
    production.ALLOWED_HOSTS, production.GPUYARD_ACCEPT_RISKS = ["*"], ["all", "plain-portal"]
    with pytest.raises(SystemExit, match=r"(?s)\[any-host\].*names all, plain-portal, which matches no risk"):
        require_safety()
    production.GPUYARD_ACCEPT_RISKS = [" Any_Host", ""]
    require_safety()
    assert "Accepted risk any-host" in caplog.text
    production.GPUYARD_ENCRYPTION_KEYS = []
    with pytest.raises(SystemExit, match="GPUYARD_ENCRYPTION_KEYS is not set"):
        require_safety()


CELERY = ["celery", "--app", "portal.config.celery", "--quiet"]


@pytest.mark.parametrize(
    "command",
    [
        ["uvicorn", "portal.config.asgi:application", "--port", "0"],
        [*CELERY, "worker", "--pool=solo"],
        [*CELERY, "beat"],
        ["django", "forecast"],
        ["django", "check_safety"],
    ],
    ids=["web", "worker", "beat", "forecasts", "check"],
)
def test_every_server_process_lists_all_reasons_and_does_not_start(tmp_path, command):
    env = clean_environment() | {
        "DJANGO_SETTINGS_MODULE": "portal.config.settings",
        "GPUYARD_DATA_DIR": str(tmp_path),
        "GPUYARD_SECRET_KEY": "a weak one",
        "GPUYARD_ALLOWED_HOSTS": "*",
        "DATABASE_URL": f"postgresql://127.0.0.1:{free_port()}/none",
        "REDIS_URL": f"redis://127.0.0.1:{free_port()}",
        "CELERY_SKIP_CHECKS": "1",
    }
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=ROOT, env=env, capture_output=True, text=True, timeout=PATIENCE_S
    )
    said = done.stdout + done.stderr
    assert done.returncode == 1, said
    assert all(part in said for part in ("[weak-secret-key]", "KEYS is not set", "[any-host]", "[plain-portal]"))
    assert "Traceback" not in said
    assert "a weak one" not in said


@pytest.mark.parametrize(
    ("peer", "forwarded", "seen"),
    [
        ("10.1.0.5", "203.0.113.9", ("203.0.113.9", "https")),
        ("10.1.0.5", "198.51.100.1, 203.0.113.9, 10.1.0.6", ("203.0.113.9", "https")),
        ("10.1.0.5", "unknown", ("10.1.0.5", "https")),
        ("10.2.0.5", "203.0.113.9", ("10.2.0.5", "http")),
    ],
)
def test_only_a_listed_proxy_is_believed_on_who_calls_and_how(peer, forwarded, seen):
    scopes = []

    async def app(scope, receive, send):
        scopes.append((scope["client"][0], scope["scheme"]))

    headers = [(b"x-forwarded-for", forwarded.encode()), (b"x-forwarded-proto", b"https")]
    scope = {"type": "http", "scheme": "http", "client": (peer, 1), "headers": headers}
    asyncio.run(believing([" 10.1.0.1/24"], app)(scope, None, None))
    assert scopes == [seen]
