"""A real S3 server on loopback."""

import secrets
from contextlib import contextmanager

import boto3
import requests
from botocore.config import Config

from portal.local import programs
from portal.local.child import Child, stop_together
from portal.local.ports import free_port
from portal.local.readiness import own_session


class S3Server:
    def __init__(self, folder):
        wanted = programs._Wanted("MinIO", ["minio-server"], "Check the network.")
        program = programs._ensure(programs.cache_folder() / "minio", wanted, print) / "minio"
        address = f"127.0.0.1:{free_port()}"
        self.url, self.secret = f"http://{address}", secrets.token_hex(16)
        env = {"MINIO_ROOT_USER": "gpuyard", "MINIO_ROOT_PASSWORD": self.secret, "HOME": str(folder)}
        env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "MINIO_CI_CD": "on"}
        command = [program, "server", "--quiet", "--address", address, folder / "objects"]
        self.child = Child("minio", command, cwd=folder, env=env, log=folder / "minio.log")
        keys = {"aws_access_key_id": "gpuyard", "aws_secret_access_key": self.secret}
        self.client = boto3.Session(**keys, region_name="us-east-1").client(
            "s3", endpoint_url=self.url, config=Config(proxies={})
        )

    def new_bucket(self):
        """Returns the variables that keep GPUyard's files in it."""
        name = f"pool-{secrets.token_hex(4)}"
        self.client.create_bucket(Bucket=name)
        return {
            "GPUYARD_FILES_URL": f"s3://{name}/yard",
            "GPUYARD_S3_ENDPOINT": self.url,
            "GPUYARD_S3_REGION": "us-east-1",
            "GPUYARD_S3_ACCESS_KEY": "gpuyard",
            "GPUYARD_S3_SECRET_KEY": self.secret,
        }

    def answers(self):
        try:
            with own_session("") as session:
                return session.get(f"{self.url}/minio/health/cluster", timeout=10).ok
        except requests.RequestException:
            return False


@contextmanager
def s3_server(folder):
    server = S3Server(folder)
    server.child.start()
    try:
        server.child.wait_until(server.answers)
        yield server
    finally:
        stop_together([server.child])
