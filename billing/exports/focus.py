"""A ledger line as a row of FOCUS 1.2, the FinOps Foundation's format for cost and usage."""

import json
from datetime import timedelta
from decimal import Context

from billing.exports.lines import Line
from billing.exports.rows import Row, gpu_hours, priced_quantity
from billing.models import Kind, Meter
from billing.months import month_end, month_start

COLUMNS = (
    *("BillingAccountId", "BillingAccountName", "BillingAccountType", "SubAccountId", "SubAccountName"),
    *("SubAccountType", "BillingPeriodStart", "BillingPeriodEnd", "ChargePeriodStart", "ChargePeriodEnd"),
    *("ChargeCategory", "ChargeClass", "ChargeFrequency", "ChargeDescription", "BillingCurrency", "BilledCost"),
    *("EffectiveCost", "ListCost", "ContractedCost", "ListUnitPrice", "ContractedUnitPrice", "PricingCategory"),
    *("PricingQuantity", "PricingUnit", "ConsumedQuantity", "ConsumedUnit", "InvoiceIssuerName", "ProviderName"),
    *("PublisherName", "ServiceCategory", "ServiceName", "SkuId", "SkuMeter", "SkuPriceId", "SkuPriceDetails"),
    *("ResourceId", "ResourceName", "ResourceType", "CapacityReservationId", "CapacityReservationStatus", "Tags"),
    *("x_ChargeId", "x_Simulated", "x_Unpriced", "x_BusyGpuHours", "x_IdleGpuHours", "x_UnknownGpuHours"),
    "x_EnergyKwh",
)
_PRODUCT = "GPUyard"
_CATEGORIES = {Kind.USAGE: "Usage", Kind.CREDIT: "Credit", Kind.CORRECTION: "Adjustment"}
_SERVICES = {Meter.STORAGE: "Storage", Meter.EGRESS: "Networking"}
_UNITS = {Meter.GPU: "GPU-Hours", Meter.CPU: "Core-Hours", Meter.EGRESS: "GiB", Meter.ENERGY: "kWh"}
_EXACT = Context(prec=60)


def focus_row(line: Line) -> Row:
    service = _SERVICES.get(line["meter"], "Compute")
    tags = {name: line[name] for name in ("team", "project", "user", "scenario", "queue") if line[name]}
    row = dict.fromkeys(COLUMNS) | {
        "BillingAccountId": f"team:{line['team_id'] or 'none'}",
        "BillingAccountName": line["team"] or "No team",
        "BillingAccountType": "Team",
        "SubAccountId": f"project:{line['project_id']}",
        "SubAccountName": line["project"],
        "SubAccountType": "Project",
        "BillingPeriodStart": month_start(line["month"]),
        "BillingPeriodEnd": month_end(line["month"]),
        # FOCUS has whole seconds only, and a period must not come out empty.
        "ChargePeriodStart": (start := line["since"].replace(microsecond=0)),
        "ChargePeriodEnd": max(line["until"].replace(microsecond=0), start + timedelta(seconds=1)),
        "ChargeCategory": _CATEGORIES[line["kind"]],
        "ChargeClass": "Correction" if line["late"] else None,
        "ChargeFrequency": "One-Time",
        "ChargeDescription": line["reason"],
        "BillingCurrency": _currency_code(line["currency"]),
        **dict.fromkeys(("BilledCost", "EffectiveCost", "ListCost", "ContractedCost"), line["amount"]),
        **dict.fromkeys(("InvoiceIssuerName", "ProviderName", "PublisherName"), _PRODUCT),
        "ServiceCategory": service,
        "ServiceName": f"{_PRODUCT} {service}",
        "ResourceId": line["reference"],
        "ResourceName": line["job_name"] or None,
        "ResourceType": line["reference"].partition(":")[0].capitalize(),
        "Tags": json.dumps(tags, ensure_ascii=False),
        "x_ChargeId": line["id"],
        "x_Simulated": line["simulated"],
        "x_Unpriced": False,
    }
    return row | _usage(line) if line["kind"] == Kind.USAGE else row


def _usage(line: Line) -> Row:
    """FOCUS wants price times quantity to be the list cost exactly. The billed cost is that, to ten decimals."""
    meter, quantity = Meter(line["meter"]), priced_quantity(line)
    sku = f"{meter}:{line['sku']}".rstrip(":")
    is_unused = line["reference"].startswith("reservation:")
    return {
        "ChargeFrequency": "Usage-Based",
        "ChargeDescription": f"{meter.noun} {line['sku']}".strip() + (", booked and not used" if is_unused else ""),
        **dict.fromkeys(("ListCost", "ContractedCost"), _EXACT.multiply(line["per_hour"], quantity)),
        **dict.fromkeys(("ListUnitPrice", "ContractedUnitPrice"), line["per_hour"]),
        **dict.fromkeys(("PricingQuantity", "ConsumedQuantity"), quantity),
        **dict.fromkeys(("PricingUnit", "ConsumedUnit"), _UNITS.get(meter, "GiB-Hours")),
        "PricingCategory": "Standard",
        "SkuId": sku,
        "SkuMeter": meter.noun,
        "SkuPriceId": f"{sku}:rate-{line['rate_id'] or 'none'}",
        "CapacityReservationId": line["reservation"] and f"reservation:{line['reservation']}",
        "CapacityReservationStatus": line["reservation"] and ("Unused" if is_unused else "Used"),
        "x_Unpriced": line["rate_id"] is None,
        **{f"x_{state.capitalize()}GpuHours": value for state, value in gpu_hours(line).items()},
        "x_EnergyKwh": quantity if meter == Meter.ENERGY else None,
    }


def _currency_code(currency: str) -> str:
    """FOCUS takes only ISO 4217, whose XXX stands for no currency, as where a pool counts in credits."""
    return currency.upper() if len(currency) == 3 and currency.isascii() and currency.isalpha() else "XXX"
