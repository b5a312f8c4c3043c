"""Where webhooks may go. The webhooks themselves are in the portal."""

from django.contrib import admin

from portal.backoffice.base import SettingAdmin
from portal.backoffice.site import site
from projects.webhooks.models import Destination


@admin.register(Destination, site=site)
class DestinationAdmin(SettingAdmin):
    list_display = ["host", "port", "plain_http"]
    search_fields = ["host"]
