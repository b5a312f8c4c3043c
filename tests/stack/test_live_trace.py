"""The benchmark's checks must be able to fail. It leaves overbooked GPUs to `verify_pool`, which has its own tests."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from benchmarks.live_trace import Hold, gpu_seconds


def hold(share, length_s):
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    return Hold(Decimal(share), noon, noon + timedelta(seconds=length_s))


def test_gpu_seconds_count_shares_exactly():
    assert gpu_seconds([hold("0.25", 10), hold("8", 0.000001)]) == Decimal("2.500008")
