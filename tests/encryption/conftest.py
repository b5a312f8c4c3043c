from contextlib import contextmanager

import pytest
from cryptography.fernet import Fernet

from tests.server.conftest import clock  # noqa: F401 - a fixture.


@pytest.fixture
def files(settings, tmp_path):
    """A file storage of this test's own."""
    settings.MEDIA_ROOT = tmp_path / "files"
    return settings.MEDIA_ROOT


class Keys:
    """`new` is the key of this test run, and so the one that its connections announce."""

    def __init__(self, settings):
        self._settings = settings
        self.new, self.old = settings.GPUYARD_ENCRYPTION_KEYS[0], Fernet.generate_key().decode()

    def use(self, *keys):
        self._settings.GPUYARD_ENCRYPTION_KEYS = list(keys)

    @contextmanager
    def in_the_past(self):
        self.use(self.old)
        yield
        self.use(self.new, self.old)


@pytest.fixture
def keys(settings):
    return Keys(settings)
