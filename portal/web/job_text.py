from collections.abc import Mapping
from typing import Any

import yaml

from scheduler.jobs.models import Job
from scheduler.jobs.spec import JobSpec


class _Writer(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # YAML reads these three as line breaks unless they are escaped, which takes double quotes.
        style = '"' if set(text) & set("\x85\u2028\u2029") else "|" if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_number(self, number: float) -> yaml.ScalarNode:
        return self.represent_int(int(number)) if number.is_integer() else self.represent_float(number)


_Writer.add_representer(str, _Writer.represent_text)
_Writer.add_representer(float, _Writer.represent_number)


def job_file_text(job: Job) -> str:
    """A job file that asks for the same job again."""
    return document_text(job.spec)


def document_text(document: Mapping[str, Any]) -> str:
    """With its keys in the manual's order."""
    order = {key: place for place, key in enumerate(JobSpec.model_fields)}
    keys = dict(sorted(document.items(), key=lambda item: order.get(item[0], len(order))))
    return yaml.dump(keys, Dumper=_Writer, sort_keys=False, allow_unicode=True, width=10**6) if keys else ""
