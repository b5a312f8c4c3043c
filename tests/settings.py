"""The product's settings, pointed at this test run's own servers and folder whatever the environment says."""

import os
from unittest import mock

from cryptography.fernet import Fernet

from tests.support import throwaway

_environment = {
    "GPUYARD_TRIAL": "1",
    "GPUYARD_DATA_DIR": str(throwaway.FOLDER / "data"),
    "GPUYARD_SECRET_KEY": "for-tests-only",
    "GPUYARD_ENCRYPTION_KEYS": Fernet.generate_key().decode(),
    "GPUYARD_GATEWAY_URL": "http://127.0.0.1:8001",
    "DATABASE_URL": throwaway.POSTGRES.url,
    "REDIS_URL": throwaway.REDIS.url,
}
with mock.patch.dict(os.environ, _environment, clear=True):
    from portal.config.settings import *  # noqa: F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# Otherwise each new test client indexes every static file.
WHITENOISE_AUTOREFRESH = True
