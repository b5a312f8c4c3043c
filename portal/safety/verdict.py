"""Outside a trial, no server process starts with a risk that its operator has not accepted by name."""

import logging
import sys
import textwrap
from dataclasses import dataclass

from django.conf import settings

from portal.safety.risks import Risk, find_risks

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    refused: list[Risk]
    accepted: list[Risk]
    needless: list[str]  # accepted names that match no risk here, such as a misspelt one

    def reasons(self) -> str:
        parts = [_describe(risk) for risk in self.refused]
        if names := [risk.name for risk in self.refused if risk.name]:
            parts.append(f"To live with a risk, add its name to GPUYARD_ACCEPT_RISKS, as in {names[0]}.")
        if self.needless:
            parts.append(f"GPUYARD_ACCEPT_RISKS names {', '.join(self.needless)}, which matches no risk here.")
        return "\n\n".join(parts)


def judge() -> Verdict:
    names = {name.strip().lower().replace("_", "-") for name in settings.GPUYARD_ACCEPT_RISKS} - {""}
    risks = find_risks()
    return Verdict(
        refused=[risk for risk in risks if risk.name not in names],
        accepted=[risk for risk in risks if risk.name in names],
        needless=sorted(names - {risk.name for risk in risks}),
    )


def require_safety(**_: object) -> None:
    """It exits and does not raise, since Celery logs an error in a signal's receiver and then goes on."""
    if settings.GPUYARD_TRIAL:
        return
    verdict = judge()
    if verdict.refused:
        sys.exit(f"GPUyard will not start, because its settings are unsafe.\n\n{verdict.reasons()}")
    for risk in verdict.accepted:
        log.warning("Accepted risk %s: %s", risk.name, risk.reason)


def _describe(risk: Risk) -> str:
    name = f"[{risk.name}] " if risk.name else ""
    return f"- {name}{risk.reason}\n" + textwrap.indent(risk.fix, "  ")
