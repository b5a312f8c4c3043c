"""Rates, corrections and statements, against the shared stack."""

import json
from decimal import Decimal


def test_an_operator_adds_and_withdraws_a_rate_and_posts_a_correction(gpuyard, stack, client, project):
    def operator(*arguments, **options):
        return gpuyard(*arguments, variables={"GPUYARD_TOKEN": stack.token}, **options)

    rate = ("rates", "add", "gpu", "1.25", "--gpu-model", project, "--preemptible", "--from", "2999-01-01T00:00Z")
    added = json.loads(operator(*rate, "--json").stdout)
    assert "overlaps the rate" in operator(*rate, code=1).stderr
    assert f"{project}, preemptible" in gpuyard("rates", "--all").stdout
    operator("rates", "withdraw", str(added["id"]))
    assert added["id"] not in [each.id for each in client.rates(every=True)]

    operator("corrections", "post", "--project", project, "--amount", "-20", "--reason", "Slow storage")
    assert "-20.00 USD  Slow storage" in gpuyard("corrections").stdout
    assert client.usage().cost == Decimal(-20)
    assert "No statements yet" in gpuyard("statements").stderr
