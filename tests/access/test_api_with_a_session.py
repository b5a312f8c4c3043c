"""As the API browser calls it: with a session's cookie, and the CSRF check that the test client leaves out."""

import pytest
from django.test import Client

SECRET = "a" * 32


@pytest.mark.parametrize(
    ("name", "sent", "status"),
    [("laptop", SECRET, 201), ("laptop", "b" * 32, 403), ("x" * 2**21, SECRET, 413)],
    ids=["good", "forged", "too-large"],
)
def test_a_session_posts_json(cast, name, sent, status):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(cast.operator, backend="django.contrib.auth.backends.ModelBackend")
    browser.cookies["csrftoken"] = SECRET
    reply = browser.post("/api/v1/tokens", {"name": name}, "application/json", headers={"X-CSRFToken": sent})
    assert reply.status_code == status, reply.content
