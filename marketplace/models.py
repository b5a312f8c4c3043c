"""Django looks for the app's models here; each lives beside the code that uses it."""

from marketplace.catalogue.models import JobTemplate, Preset, Scenario

__all__ = ["JobTemplate", "Preset", "Scenario"]
