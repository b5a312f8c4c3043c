"""A small fleet with round costs."""

# 4,500 a month, and 2 kW beside its GPUs.
SERVER = {
    "name": "gpu-1",
    "gpu_model": "H100",
    "gpus": 8,
    "purchase_price": "240000",
    "residual_value": "24000",
    "purchased_on": "2020-01-01",
    "life_months": 48,
    "host_watts": 2000,
    "watts_per_gpu": 500,
}
SITE = {"effective_from": "2020-01-01", "tariff": "0.20", "pue": "1.5", "overhead_per_month": "1404"}
ONE_ITEM = b"name,purchase_price,purchased_on,life_months\nswitch,9000,2026-01-31,60\n"
ONE_RATE = b"gpu_model,price\nGB300,7.25\n"


def list_hardware(api, **changes):
    """Gives the ids of the server and of the site's costs."""
    return api.operator.create("/hardware", **SERVER | changes)["id"], api.operator.create("/site-costs", **SITE)["id"]
