"""Finds each node's dcgm-exporter, and reads it."""

from collections.abc import Iterable

from agents.errors import AgentError
from agents.probes.dcgm import MAX_BYTES, Exporter
from agents.runtimes.kubernetes.api import Api, ApiError, Json
from agents.runtimes.kubernetes.options import ClusterOptions
from agents.runtimes.kubernetes.selectors import Selector

ANSWER_S = 5
_USUAL = ("app=nvidia-dcgm-exporter", "app=dcgm-exporter", "app.kubernetes.io/name=dcgm-exporter")


class NoReadings(Exception):
    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix


class NoAnswer(NoReadings):
    pass


class Exporters:
    def __init__(self, api: Api, options: ClusterOptions) -> None:
        self._api = api
        self._options = options
        self._selectors = [
            Selector(text) for text in ([options.exporter_selector] if options.exporter_selector else _USUAL)
        ]
        self._direct = not options.kubeconfig  # From outside, a pod's address seldom leads anywhere.

    def read(self, pods: Iterable[Json]) -> str:
        """The metrics of the exporter among a node's pods. Raises NoReadings."""
        pod = self._find(pods)
        try:
            return self._fetch(pod, direct=self._direct)
        except (AgentError, ApiError):
            other = not self._direct
        try:
            text, self._direct = self._fetch(pod, direct=other), other
        except (AgentError, ApiError):
            fix = (
                f"Look at its log. Let the agent reach port {self._options.exporter_port} of its pods, "
                f"or let it get pods/proxy in the namespace {pod['metadata']['namespace']}."
            )
            raise NoAnswer("dcgm-exporter does not answer", fix) from None
        return text

    def _find(self, pods: Iterable[Json]) -> Json:
        """Anyone may give a pod its labels, and what it says can stop jobs. So only some namespaces count."""
        labelled = [
            pod
            for pod in pods
            if pod.get("status", {}).get("phase") == "Running"
            and pod["status"].get("podIP")
            and any(selector.matches(pod["metadata"].get("labels") or {}) for selector in self._selectors)
        ]
        for pod in labelled:
            if pod["metadata"]["namespace"] in self._options.exporter_namespace:
                return pod
        if labelled:
            cause = f"dcgm-exporter runs only in the namespace {labelled[0]['metadata']['namespace']}"
            raise NoReadings(cause, "If that one is yours, name it in the agent's --exporter-namespace.")
        raise NoReadings("no dcgm-exporter runs", "Install NVIDIA's, or give its labels as --exporter-selector.")

    def _fetch(self, pod: Json, *, direct: bool) -> str:
        address, port, metadata = pod["status"]["podIP"], self._options.exporter_port, pod["metadata"]
        if direct:
            return Exporter(f"http://{f'[{address}]' if ':' in address else address}:{port}/metrics").fetch()
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}:{port}/proxy/metrics"
        with self._api.stream(path, ANSWER_S) as response:
            body = response.read(MAX_BYTES + 1)
        return body.decode(errors="replace") if len(body) <= MAX_BYTES else ""
