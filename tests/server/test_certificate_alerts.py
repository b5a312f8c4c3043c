"""Operators hear of a certificate before it ends."""

from datetime import timedelta

import psycopg
import pytest
from django.db import connections

from portal.local.ports import free_port
from portal.local.servers import Postgres, Redis, ServerTls
from portal.tls.authority import Authority
from portal.workers import tasks
from scheduler.alerts.certificates import certificate_ends
from tests.server.test_alerts import firing
from tests.server.test_budget_notices import titles
from tests.support.services import running

DAY_S = 86_400


@pytest.fixture
def issue(tmp_path):
    return lambda days: Authority.of(tmp_path / "tls").issue(["127.0.0.1"], timedelta(days=days))


def test_the_portal_s_fires_three_weeks_ahead_and_resolves_once_renewed(api, cast, clock, settings, issue, tmp_path):
    def check(*pauses_s):
        for pause_s in pauses_s:
            clock.advance(pause_s)
            tasks.check_slow_alerts()
        return firing(api.operator)

    assert check(0) == []
    file = tmp_path / "server.pem"
    settings.GPUYARD_TLS_CERT = str(file)
    file.write_text(issue(22).pem)
    assert check(0) == []
    assert check(2 * DAY_S, 120) == titles(cast.operator) == ["The certificate of the portal ends soon"]
    assert check(21 * DAY_S) == ["The certificate of the portal has ended"]
    file.unlink()
    assert len(check(120, 3600)) == 1
    file.write_text(issue(730).pem)
    assert check(120, 3600) == []


@pytest.mark.django_db
def test_redis_and_postgresql_are_asked_for_theirs(settings, monkeypatch, issue, tmp_path):
    soon, later = issue(5), issue(50)
    (ca := tmp_path / "ca.pem").write_text(soon.authority_pem)
    redis = Redis(tmp_path / "redis", free_port(), "for-tests-only", tls=ServerTls(soon.pem, str(ca)))
    postgres = Postgres(tmp_path / "pg", free_port(), "for-tests-only", False, ServerTls(later.pem, str(ca)))
    assert certificate_ends() == {}
    settings.REDIS_URL = redis.url
    assert certificate_ends() == {"Redis": None}
    with running(redis), running(postgres) as url, psycopg.connect(url) as link, monkeypatch.context() as patch:
        patch.setattr(connections["default"], "connection", link)
        assert certificate_ends() == {"Redis": soon.expires_at, "PostgreSQL": later.expires_at}
    assert "SSL" not in (tmp_path / "pg.log").read_text()
