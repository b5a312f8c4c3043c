from typing import Any

from django import forms
from django.db.models import QuerySet

from portal.web.forms.text import TextArea, optional
from projects.models import Role, Team

_ROLES = "A viewer sees jobs, logs and costs. A member also submits jobs. A manager also runs the project."


class ProjectSettingsForm(forms.Form):
    name = optional("Name", "Optional")
    default_image = optional("Default image", "The pool's default", "For jobs that name no image.")


class ProjectForm(ProjectSettingsForm):
    slug = forms.CharField(
        label="Short name", help_text="Used in job files and commands, such as vision-2. It is permanent."
    )
    team = forms.ModelChoiceField(
        Team.objects.none(), to_field_name="slug", help_text="Its roles apply to the project."
    )
    field_order = ["slug", "name", "team"]

    def __init__(self, *args: Any, teams: QuerySet[Team], team_required: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        team: Any = self.fields["team"]
        team.required, team.empty_label = team_required, None if team_required else "No team"
        team.queryset = teams


class MemberForm(forms.Form):
    username = forms.CharField(widget=forms.TextInput({"autocomplete": "off", "autocapitalize": "none"}))
    role = forms.ChoiceField(choices=Role.choices, initial=Role.MEMBER, help_text=_ROLES)


class _WriteOnly(TextArea):
    def prepare_value(self, value: Any) -> str:
        """A page that refuses the form must not send the value back."""
        return ""


class SecretForm(forms.Form):
    name = forms.CharField(help_text="The variable that jobs get, such as HF_TOKEN. An existing one is replaced.")
    value = _WriteOnly(rows=3, strip=False, help_text="It is stored encrypted, and never shown again.")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["value"].widget.attrs["autocomplete"] = "off"

    def clean_value(self) -> str:
        """A pasted token often brings a line break along. A key of several lines needs its last one."""
        value = self.cleaned_data["value"]
        return value if "\n" in value.rstrip("\n") else value.rstrip("\n")
