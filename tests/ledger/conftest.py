from tests.server.conftest import clock
from tests.web.conftest import web

__all__ = ["clock", "web"]
