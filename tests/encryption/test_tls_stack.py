"""A pool that began in plain, with a second host, and then turned on TLS and changed its key."""

import asyncio
import json
import re
import socket
import ssl
import subprocess
import sys
import tomllib
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import psycopg
import pytest
import redis
import requests
from channels_redis.core import RedisChannelLayer
from cryptography import x509
from kombu import Connection
from websockets.sync.client import connect

from agents.server import Server, ServerError
from agents.state import load_credentials
from agents.worker import make_app
from gpuyard import Client, ConfigError
from portal.config.connections import verifying_redis_url
from portal.local.address import Address
from portal.local.child import stop_together
from portal.local.ports import free_port
from portal.local.programs import ensure_proxy
from portal.local.proxy import Proxy
from portal.tls.authority import Authority
from tests.encryption.company import Company
from tests.support.gateway import service_url, wait_for_service
from tests.support.stack import BIN, PATIENCE_S, ROOT, Stack, clean_environment, wait_until

ECHO = [sys.executable, str(ROOT / "tests/gateway/echo.py")]
SMALL = {"cpus": 0.1, "memory": "256MB"}
REPORTING = "import gpuyard; print('heard', gpuyard.report_progress(1, 1), open('data.txt').read())"
MISNAMED = "127.1"  # It leads to the same socket as 127.0.0.1, and is in no certificate.


def agent(*arguments):
    command = [sys.executable, "-m", "agents", *map(str, arguments)]
    return subprocess.run(
        command, cwd=ROOT, env=clean_environment(), capture_output=True, text=True, timeout=PATIENCE_S
    )


def enrolment(pool):
    """The options of the command that adds a host, after its `join`."""
    return pool.api("POST", "enrolment-tokens", {})["command"].split()[2:]


@pytest.fixture(scope="module")
def pool():
    with Stack() as pool:
        pool.second_host = pool.folder / "second"
        assert agent("enrol", *enrolment(pool), "--name", "second", "--state", pool.second_host).returncode == 0
        pool.api("PUT", "projects/default/secrets/KEY", {"value": "of the first start"})
        pool.first_job = pool.wait_for_job(pool.submit(command="echo in plain"), "succeeded")["id"]
        pool.first_key = pool.setting("GPUYARD_ENCRYPTION_KEYS")
        pool.options = ["--tls", "--new-key"]
        pool.restart()
        pool.fingerprint = re.search(r"sha256:\w+", pool.output)[0]
        yield pool


@pytest.fixture(scope="module")
def impostor(tmp_path_factory):
    """The file of an authority that has not signed the pool's certificates."""
    folder = tmp_path_factory.mktemp("impostor")
    identity = Authority.of(folder).issue(["127.0.0.1"])
    (folder / "ca.pem").write_text(identity.authority_pem)
    return folder / "ca.pem"


@pytest.fixture(scope="module")
def service(pool):
    job = pool.submit(command=ECHO, port=free_port(), resources=SMALL)
    wait_for_service(pool, job)
    return job


def test_a_job_runs_with_the_client_s_file_alone_and_calls_the_api(pool, tmp_path):
    (tmp_path / "data.txt").write_text("uploaded")
    env = clean_environment() | {"GPUYARD_CONFIG": str(pool.data / "client.toml")}
    command = [BIN / "gpuyard", "run", "--env", f"PYTHONPATH={ROOT / 'client'}", "--", sys.executable, "-c", REPORTING]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=PATIENCE_S)
    assert (done.returncode, done.stdout) == (0, "heard True uploaded\n"), done.stderr
    assert pool.url.startswith("https://")


def test_the_gateway_a_shell_and_a_live_log_go_over_tls(pool, service):
    assert service_url(pool, service).startswith("https://")
    assert pool.request("GET", service_url(pool, service)).json()["headers"]["x-gpuyard-user"] == "admin"
    assert pool.client("exec", service, "--", "echo", "inside").stdout == "inside\n"

    job = pool.submit(command="echo live; sleep 600", resources=SMALL)
    trust, headers = ssl.create_default_context(cafile=pool.ca_file), {"Authorization": f"Bearer {pool.token}"}
    with connect(
        f"wss://127.0.0.1:{pool.port}/ws/jobs/{job}/logs", ssl=trust, additional_headers=headers, proxy=None
    ) as log:
        while "live" not in [line["text"] for line in json.loads(log.recv(PATIENCE_S))["results"]]:
            pass
    pool.api("POST", f"jobs/{job}/cancel")


def test_no_server_takes_plain_text(pool, service):
    with requests.Session() as plain:
        plain.trust_env, plain.headers["Authorization"] = False, f"Bearer {pool.token}"
        with pytest.raises(requests.ConnectionError):
            plain.get(f"http://127.0.0.1:{pool.port}/healthz")
        assert plain.get(service_url(pool, service).replace("https", "http")).status_code in (400, 404)
    with redis.Redis.from_url(pool.setting("REDIS_URL")) as secured:
        assert secured.ping()
    with pytest.raises(redis.ConnectionError):
        redis.Redis.from_url(pool.setting("REDIS_URL").partition("?")[0].replace("rediss", "redis"), retry=None).ping()
    psycopg.connect(pool.setting("DATABASE_URL")).close()
    with pytest.raises(psycopg.OperationalError, match="no encryption"):
        psycopg.connect(pool.setting("DATABASE_URL"), sslmode="disable")


def through_celery(url):
    with Connection(url) as connection:
        connection.ensure_connection(max_retries=0)


def through_channels(url):
    async def send():
        layer = RedisChannelLayer(hosts=[{"address": url}])
        await layer.group_send("nobody", {"type": "nothing"})
        await layer.close_pools()

    asyncio.run(send())


def directly(url):
    with redis.Redis.from_url(url, retry=None) as client:
        client.ping()


@pytest.mark.parametrize("reach", [through_celery, through_channels, directly])
def test_the_server_s_clients_of_redis_verify_it(pool, impostor, reach):
    bare = pool.setting("REDIS_URL").partition("?")[0]
    reach(verifying_redis_url(bare, pool.ca_file))
    for url, ca_file in ((bare, ""), (bare, str(impostor)), (bare.replace("127.0.0.1", MISNAMED), pool.ca_file)):
        with pytest.raises(Exception, match="CERTIFICATE_VERIFY_FAILED"):
            reach(verifying_redis_url(url, ca_file))


def test_the_database_is_verified_by_authority_and_name(pool, impostor):
    for wrong in ({"sslrootcert": str(impostor)}, {"host": "other.example.com", "hostaddr": "127.0.0.1"}):
        with pytest.raises(psycopg.OperationalError, match="certificate"):
            psycopg.connect(pool.setting("DATABASE_URL"), **wrong)


def test_a_host_verifies_the_server_and_redis(pool, impostor):
    def reach_both(credentials):
        Server(credentials.server, credentials.token, credentials.authority).check_token()
        reach_redis(credentials)

    def reach_redis(credentials):
        with make_app(credentials, print).connection_for_read() as connection:
            connection.ensure_connection(max_retries=0)

    right = load_credentials(pool.data / "agent")
    reach_both(right)
    misnamed = {name: getattr(right, name).replace("127.0.0.1", MISNAMED) for name in ("server", "broker_url")}
    for wrong in (misnamed, *({"authority": pem, "broker_authority": pem} for pem in ("", impostor.read_text()))):
        with pytest.raises(ServerError, match="is not trusted"):
            reach_both(right.model_copy(update=wrong))
        with pytest.raises(Exception, match="CERTIFICATE_VERIFY_FAILED"):
            reach_redis(right.model_copy(update=wrong))


def test_the_client_verifies_the_server(pool, impostor, service, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(pool.folder / "no-config"))
    with Client(pool.url, pool.token, ca_file=pool.ca_file) as client:
        assert client.me().username == "admin"
    for url, ca_file in (
        (pool.url, None),
        (pool.url, impostor),
        (pool.url.replace("127.0.0.1", MISNAMED), pool.ca_file),
    ):
        with Client(url, pool.token, ca_file=ca_file) as client:
            for call in (client.me, lambda: client.exec(service, "true")):
                with pytest.raises(ConfigError, match="is not trusted"):
                    call()


def test_the_gateway_verifies_the_portal(pool, impostor, tmp_path):
    portal = Address.resolve("127.0.0.1", pool.port)
    proxy = Proxy.plan(
        ensure_proxy(), Address(portal.host, portal.ip, portal.port, portal.host), {}, port=free_port(), own_ip=""
    )
    identity = Authority.of(impostor.parent).issue(["127.0.0.1"])
    child = proxy.prepare(tmp_path / "gateway", tmp_path / "log", secret_key="unused", identity=identity)
    child.start()
    try:
        child.wait_until(lambda: "certificate signed by unknown authority" in child.last_words(), timeout_s=PATIENCE_S)
    finally:
        stop_together([child])


def test_a_login_trusts_the_authority_only_by_its_fingerprint(pool, tmp_path):
    def login(*options):
        env = {"GPUYARD_CA_FILE": "", "GPUYARD_CONFIG": str(tmp_path / "client.toml")}
        return pool.client("login", pool.url, *options, env=env)

    assert "is not trusted" in login().stderr
    assert "has another fingerprint, so nothing was sent" in login("--ca-fingerprint", "sha256:" + "0" * 64).stderr
    assert not (tmp_path / "client.toml").exists()
    as_openssl_prints = ":".join(re.findall("..", pool.fingerprint.removeprefix("sha256:").upper()))
    assert login("--ca-fingerprint", as_openssl_prints).returncode == 0
    assert tomllib.loads((tmp_path / "client.toml").read_text())["ca"] == (pool.data / "tls/ca.pem").read_text()


def test_a_new_host_is_pinned_by_its_command(pool, tmp_path):
    options = [*enrolment(pool), "--name", "third", "--state", tmp_path]
    assert pool.fingerprint in options
    refusal = agent("enrol", *("sha256:" + "0" * 64 if it == pool.fingerprint else it for it in options))
    assert "has another fingerprint, so nothing was sent" in refusal.stderr
    assert agent("enrol", *options).returncode == 0
    assert load_credentials(tmp_path).broker_url.startswith("rediss://")


def test_a_host_that_joined_in_plain_moves_to_tls(pool):
    before, move = load_credentials(pool.second_host), ["move", "--server", pool.url, "--state", pool.second_host]
    with pytest.raises(ServerError, match="gpuyard-agent move"):
        Server(before.server, before.token).check_token()
    assert "Nothing was changed" in agent(*move).stderr
    assert load_credentials(pool.second_host) == before
    done = agent(*move, "--ca-fingerprint", pool.fingerprint)
    assert (done.returncode, done.stderr) == (0, "")

    user = urlsplit(before.broker_url).username
    with running_agent(pool.second_host), redis.Redis.from_url(pool.setting("REDIS_URL")) as broker:
        wait_until(lambda: "second" in [node["name"] for node in pool.all("nodes")], "its sync")
        wait_until(lambda: (user, "brpop") in [(it["user"], it["cmd"]) for it in broker.client_list()], "its worker")


@contextmanager
def running_agent(state):
    command = [sys.executable, "-m", "agents", "run", "--state", state, "--runtime", "process"]
    with subprocess.Popen(command, cwd=ROOT, env=clean_environment()) as process:
        try:
            yield
        finally:
            process.terminate()


def shown_at(url, ca_file):
    address = urlsplit(url)
    plain = socket.create_connection(("127.0.0.1", address.port))
    with closing(
        ssl.create_default_context(cafile=ca_file).wrap_socket(plain, server_hostname=address.hostname)
    ) as secured:
        return x509.load_der_x509_certificate(secured.getpeercert(binary_form=True))


def test_the_old_key_is_set_aside_and_a_company_s_certificate_is_renewed_in_place(pool, service):
    wait_until(lambda: "The new key has replaced" in pool.output, lambda: pool.output)
    assert (pool.data / "retired-keys").read_text() == f"{pool.first_key}\n"
    for node in pool.all("nodes"):
        if node["name"] == "second":
            pool.api("POST", "nodes/second/drain", {})
    company = Company(pool.folder / "company")
    first = company.issue("localhost")
    pool.options, pool.listen = company.options, "localhost"
    pool.restart()

    assert pool.first_key not in (pool.data / "stack.env").read_text() + (pool.data / "keys.json").read_text()
    assert pool.job_log(pool.first_job) == ["in plain"]
    job = pool.submit(command='test "$KEY" = "of the first start"', secrets=["KEY"], resources=SMALL)
    pool.wait_for_job(job, "succeeded")

    urls = [pool.url, pool.setting("GPUYARD_GATEWAY_URL"), pool.setting("REDIS_URL")]
    assert [shown_at(url, company.ca) for url in urls] == [first] * 3
    children = {name: child.pid for name, child in pool.children().items()}
    renewed = company.issue("localhost", days=(-1, 90))
    wait_until(lambda: [shown_at(url, company.ca) for url in urls] == [renewed] * 3, lambda: pool.output)
    wait_for_service(pool, service)
    assert pool.request("GET", service_url(pool, service)).ok
    assert {name: child.pid for name, child in pool.children().items()} == children
