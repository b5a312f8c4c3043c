from django.contrib import admin

from portal.backoffice.base import SettingAdmin
from portal.backoffice.site import site
from portal.web import formats
from projects.actor import Actor
from scheduler.idle.models import IdlePolicy
from scheduler.idle.services import save_policy


@admin.register(IdlePolicy, site=site)
class IdlePolicyAdmin(SettingAdmin):
    list_display = ["queue", "action", "flag_after", "warn_after", "stop_after", "max_extensions"]
    list_select_related = ["queue"]
    fixed_fields = ("queue",)

    def create(self, actor: Actor, item: IdlePolicy, changed: list[str]) -> IdlePolicy:
        self.change(actor, item, changed)
        return item

    def change(self, actor: Actor, item: IdlePolicy, changed: list[str]) -> None:
        save_policy(actor=actor, policy=item, changed=changed)

    def flag_after(self, policy: IdlePolicy) -> str:
        return formats.duration(policy.flag_after_s)

    def warn_after(self, policy: IdlePolicy) -> str:
        return formats.duration(policy.warn_after_s)

    def stop_after(self, policy: IdlePolicy) -> str:
        return formats.duration(policy.stop_after_s)
