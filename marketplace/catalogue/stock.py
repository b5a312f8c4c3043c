"""The catalogue that a pool starts with."""

from importlib.resources import files
from typing import Any

import yaml
from django.apps import apps as installed
from django.apps.registry import Apps
from django.db import transaction


def stock_catalogue(*, apps: Apps = installed, **signal: Any) -> None:
    """After every migration. A catalogue that has any scenario is its operators', and is left alone."""
    try:
        scenarios, presets = (apps.get_model("marketplace", name) for name in ("Scenario", "Preset"))
    except LookupError:  # The database was migrated only part of the way.
        return
    with transaction.atomic():
        if scenarios.objects.exists():
            return
        listed = yaml.safe_load(files(__package__).joinpath("stock.yaml").read_text(encoding="utf-8"))
        for place, (kind, fields) in enumerate(listed.items(), 1):
            own = fields.pop("presets")
            scenario = scenarios.objects.create(slug=kind, kind=kind, position=10 * place, **fields)
            presets.objects.bulk_create(
                presets(scenario=scenario, position=10 * place, **preset) for place, preset in enumerate(own, 1)
            )
