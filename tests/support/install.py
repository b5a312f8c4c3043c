"""A database and a data folder of their own, for management commands to work on."""

import secrets
import subprocess
import sys

import psycopg

from tests.support import throwaway
from tests.support.stack import PATIENCE_S, ROOT, clean_environment

PASSPHRASE = "a naïve passphrase"


class Install:
    """An empty one, which the environment configures. Like an operator's, its role is no superuser."""

    def __init__(self, database_url, folder, *, secret_key, encryption_keys):
        name = f"pool_{secrets.token_hex(6)}"
        with psycopg.connect(database_url, autocommit=True) as server:
            server.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'of-{name}'")
            server.execute(f"CREATE DATABASE {name} OWNER {name}")
        self.url = f"postgresql://{name}:of-{name}@{database_url.partition('@')[2].partition('/')[0]}/{name}"
        self.folder = folder
        self.env = clean_environment() | {
            "DATABASE_URL": self.url,
            "REDIS_URL": throwaway.REDIS.url,
            "GPUYARD_DATA_DIR": str(folder),
            "GPUYARD_TRIAL": "1",
            "GPUYARD_ALLOWED_HOSTS": "testserver",
            "GPUYARD_SECRET_KEY": secret_key,
            "GPUYARD_ENCRYPTION_KEYS": encryption_keys,
            "GPUYARD_BACKUP_PASSPHRASE": PASSPHRASE,
        }

    def run(self, *arguments, text=""):
        command = [sys.executable, ROOT / "manage.py", *arguments]
        return subprocess.run(command, env=self.env, input=text, capture_output=True, text=True, timeout=PATIENCE_S)

    def manage(self, *arguments, text=""):
        done = self.run(*arguments, "--verbosity=0", text=text)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def query(self, sql):
        with psycopg.connect(self.url) as database:
            return database.execute(sql).fetchall()
