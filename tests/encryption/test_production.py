import pytest
from cryptography.fernet import Fernet

from tests.support.docker_host import DockerHost
from tests.support.images import busybox_image
from tests.support.stack import PATIENCE_S

pytestmark = pytest.mark.docker


def test_a_production_stack_refuses_a_weak_key_and_then_runs_a_container_over_tls(new_stack):
    with DockerHost() as engine:
        key = Fernet.generate_key().decode()
        env = {"DOCKER_HOST": engine.url, "GPUYARD_ENCRYPTION_KEYS": key, "GPUYARD_SECRET_KEY": "weak"}
        pool = new_stack(runtime="docker", options=["--production"], env=env).launch()
        assert (pool.process.wait(PATIENCE_S), "[weak-secret-key]" in pool.output) == (1, True), pool.output

        del pool.env["GPUYARD_SECRET_KEY"]
        pool.start()
        small = {"cpus": 0.25, "memory": "64MB"}
        job = pool.submit(
            command='echo $GPUYARD_URL; cat "$GPUYARD_CA_FILE"', image=busybox_image(engine), resources=small
        )
        pool.wait_for_job(job, "succeeded")
        assert pool.job_log(job) == [
            f"https://127.0.0.1:{pool.port}",
            *(pool.data / "tls/ca.pem").read_text().splitlines(),
        ]

        page = pool.request("GET", "/sign-in/")
        assert ("max-age=" in page.headers["Strict-Transport-Security"], "Secure" in page.headers["Set-Cookie"]) == (
            True,
            True,
        )
        assert pool.request("GET", "/sign-in/", headers={"Host": "other.example.com"}).status_code == 400
        assert key not in (pool.data / "stack.env").read_text() + (pool.data / "keys.json").read_text()
        assert pool.manage("check_safety").returncode == 0
        pool.stop()

        pool.options = []
        pool.env["GPUYARD_ALLOWED_HOSTS"] = "*"  # which a trial would take
        status = pool.launch().process.wait(PATIENCE_S)
        assert (status, "keeps --production" in pool.output, "[any-host]" in pool.output) == (1, True, True)

        del pool.env["GPUYARD_ENCRYPTION_KEYS"]
        status = pool.launch().process.wait(PATIENCE_S)
        assert (status, "set GPUYARD_ENCRYPTION_KEYS as before" in pool.output) == (1, True), pool.output
