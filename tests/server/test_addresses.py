import pytest

from projects.addresses import network_of


@pytest.mark.parametrize(
    ("address", "network"),
    [
        ("10.2.0.7", "10.2.0.7"),
        ("2001:db8::7", "2001:db8::/64"),
        ("fe80::7%eth0", "fe80::/64"),
        ("unix:", "an unknown address"),
        (None, "an unknown address"),
    ],
)
def test_a_limit_counts_by_machine(address, network):
    assert network_of(address) == network
