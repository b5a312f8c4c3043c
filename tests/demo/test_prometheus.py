"""Debian's Prometheus against the running demo, with the files under deploy/."""

import json
import re
import shutil
import subprocess

import pytest
import requests
import yaml

from portal.local.ports import free_port
from tests.support.stack import ROOT, wait_until

pytestmark = [pytest.mark.demo, pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed.")]
SHIPPED = ROOT / "deploy" / "prometheus"
DASHBOARDS = {file.stem: json.loads(file.read_text()) for file in (ROOT / "deploy/grafana/dashboards").glob("*.json")}


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def ask(demo_stack, tmp_path_factory):
    """Gives a query's series. Only the target and the pace differ from the shipped configuration."""
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    config = yaml.safe_load((SHIPPED / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "3s", "evaluation_interval": "3s"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{demo_stack.port}"]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    shutil.copy(SHIPPED / "rules.yml", folder)
    token = demo_stack.api("POST", "tokens", {"name": "prometheus", "scopes": ["metrics"]})["token"]
    (folder / "token").write_text(token)
    promtool("check", "config", folder / "prometheus.yml")

    def query(expression):
        try:
            reply = http.get(f"http://{address}/api/v1/query", params={"query": expression}, timeout=30)
        except requests.ConnectionError:
            return []
        assert reply.status_code in (200, 503), reply.text
        return [it for it in reply.json()["data"]["result"] if it["value"][1] != "NaN"] if reply.ok else []

    command = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address={address}",
    ]
    with requests.Session() as http, subprocess.Popen([*command, "--log.level=warn"], cwd=folder) as server:
        http.trust_env = False
        try:
            wait_until(lambda: query('count_over_time(up[5m]) > 2 and up{job="gpuyard"} == 1'), "three scrapes")
            yield query
        finally:
            server.terminate()


def test_the_metrics_pass_promtool(demo_stack):
    text = demo_stack.request("GET", "/metrics").text
    assert "gpuyard_gpus{" in text
    promtool("check", "metrics", input=text)


def test_every_rule_has_a_unit_test_and_passes_it():
    promtool("test", "rules", "rules_test.yml", cwd=SHIPPED)
    alerts = re.findall(r"alert: (\w+)", (SHIPPED / "rules.yml").read_text())
    assert set(alerts) == set(re.findall(r"alertname: (\w+)", (SHIPPED / "rules_test.yml").read_text()))


@pytest.mark.parametrize("name", ["cluster", "queue", "finance"])
def test_every_query_of_a_dashboard_returns_data(ask, name):
    queries = [target["expr"] for panel in DASHBOARDS[name]["panels"] for target in panel["targets"]]
    assert len(queries) >= len(DASHBOARDS[name]["panels"]) > 5
    for query in queries:
        as_sent = query.replace("$simulated", ".*").replace("$__rate_interval", "2m")
        wait_until(lambda as_sent=as_sent: ask(as_sent), f"data for {query}", timeout_s=60)


def test_the_rules_read_series_that_exist_and_see_the_demo_s_faults(ask):
    for selector in set(re.findall(r"gpuyard_\w+(?:\{[^}]*\})?", (SHIPPED / "rules.yml").read_text())):
        wait_until(lambda it=selector: ask(it.replace('"5xx"', '"2xx"')), f"data for {selector}", timeout_s=90)
    wait_until(lambda: len(ask('ALERTS{alertname=~"GPUyardGpuHot|GPUyardGpusUnhealthy"}')) == 2, "two alerts")
    assert ask('ALERTS{alertname=~"GPUyardDown|GPUyardRedisDown|GPUyardSchedulerStalled"}') == []
