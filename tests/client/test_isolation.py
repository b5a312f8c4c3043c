import json


def test_an_egress_policy_and_the_pool_s_rules_are_set_and_shown(gpuyard, client, stack):
    assert "pypi.org:443, 10.2.0.0/16" in gpuyard("egress", "allow-list", "https://pypi.org", "10.2.0.0/16").stdout
    assert client.egress().allow == ["pypi.org:443", "10.2.0.0/16"]
    assert "egress policy" in gpuyard("run", "--", "true", code=1).stderr  # Plain processes cannot be held to one.
    assert "no effect" in gpuyard("egress", "none", "pypi.org", code=1).stderr
    assert json.loads(gpuyard("egress", "open", "--json").stdout)["mode"] == "open"

    assert "localhost:3128, 10.2.0.7" in stack.client("isolation", "--opened", "localhost:3128,10.2.0.7").stdout
    assert json.loads(stack.client("isolation", "--opened", "", "--json").stdout)["opened"] == []
