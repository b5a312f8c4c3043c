"""`gpuyard-agent kubernetes --check`: looks at a cluster without changing it, and says how to fix what is wrong."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agents.doctor import Verdict, check_broker, check_server
from agents.runtimes.kubernetes import load
from agents.runtimes.kubernetes.api import Api, ApiError, Json
from agents.runtimes.kubernetes.cache import node_of
from agents.runtimes.kubernetes.enrolment import Safe, home_of
from agents.runtimes.kubernetes.exporters import Exporters, NoReadings
from agents.runtimes.kubernetes.inventory import belongs, describe
from agents.runtimes.kubernetes.options import ClusterOptions
from agents.runtimes.kubernetes.rights import fix_for, in_words, is_granted, needed
from agents.runtimes.kubernetes.selectors import Selector
from agents.state import CREDENTIALS_FILE, load_credentials


def examine(state: Path, url: str, options: ClusterOptions) -> Iterator[Verdict]:
    api = Api(options.kubeconfig, options.context)
    credentials = load_credentials(state) if (state / CREDENTIALS_FILE).exists() else None
    api.home = home_of(state, credentials) if credentials else ""
    try:
        version = api.get("/version").get("gitVersion")
        lacking = [right for right in needed(options.namespace) if not is_granted(api, right)]
        yield Verdict("API", "ok", f"{api.configuration.host} answers, with Kubernetes {version}.")
        if lacking:
            yield Verdict("Rights", "problem", f"The agent may not {in_words(lacking)}.", fix_for(options.namespace))
        else:
            yield Verdict("Rights", "ok", "It has all that it needs.")
        with suppress(ApiError):
            credentials = credentials or Safe(api, options.namespace).read()
        yield from _nodes(api, options)
    except ApiError as error:
        if not error.right:
            yield Verdict("API", "problem", error.message, error.trouble.fix if error.trouble else "")
    if credentials and url in ("", credentials.server):
        yield from check_server(credentials.server, credentials)
        yield check_broker(credentials)
    elif url:
        yield from check_server(url, None)
    else:
        yield Verdict("Server", "warning", "The agent is not enrolled, so the server is unchecked.", "Give --server.")


def _nodes(api: Api, options: ClusterOptions) -> Iterator[Verdict]:
    selector, exporters, everyone = Selector(options.node_selector), Exporters(api, options), api.list("/api/v1/nodes")
    pods: dict[str, list[Json]] = defaultdict(list)
    for page in api.pages("/api/v1/pods"):
        for pod in page.get("items") or ():
            pods[node_of(pod)].append(load.trimmed(pod, options.namespace))
    ready, with_gpus = [], []
    for node in everyone:
        if not belongs(node, selector, options):
            continue
        name = node["metadata"]["name"]
        found = describe(name[:100], node, load.loads_of(pods[name])[0], options)
        if why := (found.fault.detail if found.fault else found.closed):
            yield Verdict("Nodes", "warning", f"{name} takes no job. {why}")
        else:
            ready.append(len(found.inventory.gpus))
            with_gpus += [name] * bool(found.inventory.gpus)
        for oddity in dict.fromkeys(found.oddities):
            yield Verdict("Nodes", "warning", f"{name}: {oddity}.")
    finding = f"Taking jobs: {len(ready)} of {len(everyone)}, with {sum(ready)} GPUs."
    yield Verdict("Nodes", "ok", finding) if ready else Verdict("Nodes", "problem", finding, "Check --node-selector.")
    for name in with_gpus[:1]:
        try:
            exporters.read(pods[name])
            yield Verdict("Exporter", "ok", f"That of {name} answers.")
        except NoReadings as error:
            yield Verdict("Exporter", "warning", f"On {name}, {error.cause}.", error.fix)
