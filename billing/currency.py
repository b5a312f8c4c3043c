from django.conf import settings

from billing.models import Charge


def currency_conflict() -> str | None:
    """Sums across the ledger, rates and budgets hold only in one currency, which the first charge fixes."""
    kept = Charge.objects.order_by("id").values_list("currency", flat=True).first()
    if kept is None or kept == settings.GPUYARD_CURRENCY:
        return None
    return (
        f"GPUYARD_CURRENCY is {settings.GPUYARD_CURRENCY}, but the ledger is kept in {kept}, and its amounts would be "
        f"mislabelled. Set it to {kept}. Another currency needs a new database."
    )
