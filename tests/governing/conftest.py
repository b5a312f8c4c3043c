from tests.server.conftest import clock  # noqa: F401 - these are fixtures.
from tests.web.conftest import web  # noqa: F401
