import pytest

from tests.scaling.cloud import Cloud
from tests.server.conftest import clock  # noqa: F401


@pytest.fixture
def cloud(api, clock, settings, tmp_path):  # noqa: F811
    settings.GPUYARD_PROVIDER_DIR, settings.GPUYARD_PUBLIC_URL = str(tmp_path), "http://testserver"
    return Cloud(api, clock, tmp_path)
