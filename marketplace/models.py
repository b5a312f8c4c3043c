"""Django looks for the app's models here; each lives beside the code that uses it."""

from marketplace.catalogue.models import JobTemplate, Preset, Scenario
from marketplace.quoting.models import ForwardPlans, JobForecast, KeptQuote, Outcome

__all__ = ["ForwardPlans", "JobForecast", "JobTemplate", "KeptQuote", "Outcome", "Preset", "Scenario"]
