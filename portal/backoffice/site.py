from functools import wraps
from typing import Any

from django.contrib import admin
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from portal.web.views.account import sign_out
from projects.models import User


class OperatorSite(admin.AdminSite):
    """For operators. Finance and auditors get the lists that name them.

    Signing in, signing out and one's own password are left to the portal, which audits them.
    """

    site_header = site_title = "GPUyard admin"
    index_title = "Settings and records"
    enable_nav_sidebar = False  # The lists need the width.

    def has_permission(self, request: HttpRequest) -> bool:
        return isinstance(request.user, User) and (request.user.keeps_books or request.user.audits)

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        """A model's pages are refused before any of their code runs, so that none need think of other roles."""
        page = getattr(view, "__self__", None)

        @wraps(view)
        def checked(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if isinstance(page, admin.ModelAdmin) and not page.has_view_permission(request):
                raise PermissionDenied
            return view(request, *args, **kwargs)

        return super().admin_view(checked, cacheable)

    def login(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not request.user.is_authenticated:
            return redirect_to_login(request.GET.get("next", "/admin/"))
        if not self.has_permission(request):
            raise PermissionDenied
        return redirect("admin:index")

    def logout(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return sign_out(request)

    def password_change(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return redirect("password")


site = OperatorSite()
