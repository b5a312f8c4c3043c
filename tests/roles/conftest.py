import pytest

from tests.encryption.conftest import keys  # noqa: F401 - a fixture.
from tests.server.conftest import clock  # noqa: F401 - a fixture.
from tests.support.bucket import s3_server


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server
