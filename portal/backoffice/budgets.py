"""Lists for looking things up. Budgets are set, and requests answered, in the portal."""

from django.contrib import admin
from django.urls import reverse

from portal.backoffice.base import ReadOnlyAdmin
from portal.backoffice.site import site
from portal.web import formats
from scheduler.budgets.models import Budget, LimitRequest
from scheduler.budgets.requests import amount_in_words


@admin.register(Budget, site=site)
class BudgetAdmin(ReadOnlyAdmin):
    for_finance = True
    list_display = ("owner_name", "limit", "period", "hard", "level", "set_by")
    list_filter = ["hard", "period"]
    list_select_related = ["team", "project"]
    search_fields = ["team__slug", "project__slug"]
    fields = [*list_display, "warn_at"]

    def view_on_site(self, budget: Budget) -> str:
        return reverse("budget", args=[budget.pk])

    @admin.display(description="Amount", ordering="amount")
    def limit(self, budget: Budget) -> str:
        return formats.money(budget.amount)


@admin.register(LimitRequest, site=site)
class LimitRequestAdmin(ReadOnlyAdmin):
    list_display = ("id", "limit_name", "asked_for", "asked_by", "asked_at", "state", "decided_by")
    list_filter = ["state"]
    search_fields = ["limit_name", "=asked_by__username"]
    fields = [*list_display, "lasting", "reason", "answer"]

    def view_on_site(self, request: LimitRequest) -> str:
        return reverse("limit-requests")

    def asked_for(self, request: LimitRequest) -> str:
        return amount_in_words(request, request.more)
