from datetime import UTC, datetime

from django.db import connection


def test_times_are_read_in_utc_whatever_the_billing_zone(db, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    with connection.cursor() as cursor:
        cursor.execute("SELECT t, ARRAY[t] FROM (SELECT '2030-07-01 12:00:00.25+02'::timestamptz t) one")
        moment, [listed] = cursor.fetchone()
    assert moment == listed == datetime(2030, 7, 1, 10, 0, 0, 250_000, UTC)
    assert moment.tzinfo is listed.tzinfo is UTC
