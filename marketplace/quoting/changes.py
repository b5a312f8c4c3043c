"""Changes to a job file, and the job that results."""

import json
from dataclasses import replace
from typing import Any

from marketplace.quoting.results import Change
from scheduler.jobs.needs import encode_needs
from scheduler.jobs.services import Submission
from scheduler.jobs.spec import parse_spec


def apply_change(document: Any, change: Change) -> Any:
    """A changed copy. What is not a mapping is left for the job file's parser to refuse."""
    if not isinstance(document, dict):
        return document
    changed = dict(document)
    for key, value in change.items():
        if value is None:
            changed.pop(key, None)
        elif isinstance(value, dict):
            changed[key] = apply_change({} if changed.get(key) is None else changed[key], value)
        else:
            changed[key] = value
    return changed


def with_change(submission: Submission, change: Change) -> Submission:
    """For changes that name no other project, queue, volume or job, so that nothing is looked up again."""
    if not change:
        return submission
    spec = parse_spec(apply_change(submission.spec.standard(), change))
    needs = json.loads(submission.needs)
    return replace(submission, spec=spec, needs=encode_needs(spec, needs["storages"], needs.get("volume_features", ())))
