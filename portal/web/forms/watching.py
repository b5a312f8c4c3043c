from typing import Any

from django import forms

from portal.web.forms.text import Duration
from scheduler.alerts.models import AlertRule
from scheduler.idle.models import IdleAction


class SilenceForm(forms.Form):
    for_s = forms.IntegerField(min_value=0)


class AlertRuleForm(forms.Form):
    threshold = forms.FloatField(widget=forms.TextInput({"inputmode": "decimal"}))
    for_s = Duration(label="Fires after")
    clear_s = Duration(label="Resolves after")
    enabled = forms.BooleanField(label="On", required=False)

    def __init__(self, data: Any, rule: AlertRule) -> None:
        initial = {name: getattr(rule, name) for name in self.base_fields}
        super().__init__(data, prefix=rule.kind, initial=initial)
        if rule.threshold is None:
            del self.fields["threshold"]
        else:
            self.fields["threshold"].label = f"Threshold ({rule.nature.unit})"
            self.initial["threshold"] = f"{rule.threshold:.10g}"


class IdlePolicyForm(forms.Form):
    action = forms.ChoiceField(label="What happens to idle jobs", choices=[("off", "Nothing"), *IdleAction.choices])
    flag_after_s = Duration(label="Flag after", help_text="Each counts from when the GPUs fell idle.")
    warn_after_s = Duration(label="Warn after")
    stop_after_s = Duration(label="Stop after")
    startup_s = Duration(label="Start-up", help_text="For so long, a program that has yet to use its GPUs is not idle.")
    extension_s = Duration(label="Longest extension")
    max_extensions = forms.IntegerField(label="Extensions", min_value=0, help_text="How often an owner gets more time.")
    stop_notebooks = forms.BooleanField(label="Also stop notebooks, even while someone works in them", required=False)
