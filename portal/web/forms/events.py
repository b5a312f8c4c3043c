from typing import Any

from django import forms
from django.utils.html import format_html, format_html_join

from projects.access import Right, allowed_projects, managed_teams
from projects.actor import Actor
from projects.notices.models import JobNotices
from projects.webhooks.services import EVENT_CHOICES


class WebhookForm(forms.Form):
    url = forms.CharField(
        label="Address", max_length=2000, widget=forms.TextInput({"placeholder": "https://hooks.example.com/gpuyard"})
    )
    events = forms.CharField(
        required=False,
        max_length=2000,
        widget=forms.TextInput({"placeholder": "All"}),
        help_text=format_html(
            'With commas, such as job.failed, budget.*<details class="fold"><summary>All events</summary>{}</details>',
            format_html_join(" ", "<code>{}</code>", zip(EVENT_CHOICES)),
        ),
    )

    def clean_events(self) -> list[str]:
        return self.cleaned_data["events"].replace(",", " ").split()


class WebhookChangeForm(WebhookForm):
    enabled = forms.BooleanField(label="Send events", required=False)


class NewWebhookForm(WebhookForm):
    scope = forms.ChoiceField(label="Events of")
    field_order = ["scope"]

    def __init__(self, *args: Any, actor: Actor, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        projects = allowed_projects(actor, Right.MANAGE)
        self.scopes: dict[str, dict[str, Any]] = {"The whole pool": {}} if actor.is_operator else {}
        self.scopes |= {f"Team {team}": {"team": team} for team in managed_teams(actor)}
        self.scopes |= {f"Project {project}": {"project": project} for project in projects}
        scope: Any = self.fields["scope"]
        scope.choices = [(label, label) for label in self.scopes]


class NoticeChoicesForm(forms.Form):
    jobs = forms.ChoiceField(label="Tell me of my jobs", choices=JobNotices.choices)
    by_email = forms.BooleanField(label="Also send notices by e-mail", required=False)
