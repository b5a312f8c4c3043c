"""Readings from a dcgm-exporter, for what NVML cannot tell: above all, how busy a MIG slice is."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress

import pynvml
import urllib3

from agents.errors import AgentError
from agents.probes.nvml import Card, read
from agents.probes.readings import plausible
from agents.protocol import GpuReading

log = logging.getLogger(__name__)

MAX_BYTES = 4 * 2**20
# Each metric's reading, how many of its units make one of ours, and our largest. Of two, the earlier is preferred.
_METRICS = {
    "DCGM_FI_DEV_GPU_UTIL": ("utilisation", 100, 1),
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": ("utilisation", 1, 1),
    "DCGM_FI_DEV_FB_USED": ("memory_used_mib", 1, 2**30),
    "DCGM_FI_DEV_GPU_TEMP": ("temperature_c", 1, 200),
    "DCGM_FI_DEV_POWER_USAGE": ("power_w", 1, 100_000),
    "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": ("energy_j", 1_000, 10**15),
}
XID = "DCGM_FI_DEV_XID_ERRORS"  # the last one's code, and not a count
_SAMPLE = re.compile(rf"^[ \t]*({'|'.join([*_METRICS, XID])})\{{(.*)\}}[ \t]+(\S+)", re.MULTILINE)
_LABEL = re.compile(r'\b(\w{1,100})="((?:[^"\\]|\\.)*)"')

# By a card's UUID, a slice's GPU instance or "", and the metric.
Samples = dict[tuple[str, str, str], float]


class Exporter:
    def __init__(self, url: str) -> None:
        self._url = url
        self._pool = urllib3.PoolManager(retries=False, timeout=2)
        self._answers = True

    def fetch(self) -> str:
        try:
            with self._pool.request("GET", self._url, preload_content=False) as response:
                body = response.read(MAX_BYTES + 1)
        except urllib3.exceptions.HTTPError as error:
            raise AgentError(f"Cannot reach the dcgm-exporter at {self._url}: {error.__cause__ or error}") from None
        return body.decode(errors="replace") if len(body) <= MAX_BYTES else ""

    def scrape(self) -> Samples:
        rows = rows_in(self.fetch())
        samples: Samples = {(labels["UUID"], labels.get("GPU_I_ID", ""), metric): it for metric, labels, it in rows}
        if not samples:
            raise AgentError(f"{self._url} does not answer with a dcgm-exporter's metrics, of at most 4 MiB.")
        return samples

    def fill(self, cards: list[Card], readings: list[GpuReading]) -> list[GpuReading]:
        """NVML's own readings stand, as an exporter's may be half a minute old."""
        try:
            samples, self._answers = self.scrape(), True
        except AgentError as error:
            if self._answers:
                log.warning("%s", error)
            self._answers = False
            return readings
        rows = {
            device.uuid: (
                card.uuid,
                str(read(pynvml.nvmlDeviceGetGpuInstanceId, device.handle)) if card.mig_mode else "",
            )
            for card in cards
            for device in card.devices
        }
        return [filled(reading, samples, *rows[reading.uuid]) for reading in readings]


def rows_in(text: str) -> Iterator[tuple[str, dict[str, str], float]]:
    """Each metric that is of use, with its labels and value."""
    for metric, labels, value in _SAMPLE.findall(text):
        if "UUID" in (named := dict(_LABEL.findall(labels))):
            with suppress(ValueError):
                yield metric, named, float(value)


def filled(reading: GpuReading, samples: Samples, card: str, instance: str) -> GpuReading:
    values = reading.model_dump()
    for metric, (name, per, most) in _METRICS.items():
        if (
            values[name] is None
            and (value := plausible(samples.get((card, instance, metric)), per=per, most=most)) is not None
        ):
            values[name] = round(value) if name == "memory_used_mib" else value
    return GpuReading(**values)
