"""Short texts: addresses, names, headers, settings, and what clusters and exporters say."""

import json
import logging
import math
import re
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import partial
from types import SimpleNamespace

import pytest
from django.core.exceptions import ImproperlyConfigured
from hypothesis import strategies as st

from agents import journal
from agents.errors import AgentError
from agents.probes.dcgm import filled, rows_in
from agents.protocol import MAX_SLICES, GpuReading, comes_from, repository_of
from agents.runtimes.kubernetes.devices import read_kind
from agents.runtimes.kubernetes.load import quantity
from agents.runtimes.kubernetes.selectors import Selector, Toleration
from agents.runtimes.kubernetes.storage import parse_shares
from gpuyard import GPUyardError, _config, _ignore, _times
from portal.api.base import content_length
from portal.config.keeping import days_by_part
from portal.config.proxies import networks_of
from portal.config.request_ids import ids_for
from portal.install.env_file import read_settings, with_settings
from portal.install.errors import InstallError
from projects.errors import Refusal
from projects.webhooks.destinations import parse_url
from scheduler.inventory.mig import parse_layout
from scheduler.isolation.entries import standard_destinations, standard_registries
from tests.fuzz.harness import REFUSED, damaged, fuzz, no_hang, read

DCGM = (
    '# HELP x\nDCGM_FI_DEV_GPU_UTIL{gpu="0",UUID="GPU-a",pod="a\\"}b"} 87\n'
    'DCGM_FI_DEV_FB_USED{UUID="GPU-a"} 1.5e3 1700000000\nDCGM_FI_DEV_POWER_USAGE{UUID="GPU-a"} 250.5\n'
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@fuzz(damaged("pypi.org:443", "https://a.example/", "10.2.0.0/16:9000-9010"), damaged("nvcr.io/nvidia", "r.io:5000/*"))
def test_destinations_and_registries(destination, registry):
    for standard, text in ((standard_destinations, destination), (standard_registries, registry)):
        if (listed := read(lambda: standard([text], field="f"), refusal=Refusal)) is not REFUSED:  # noqa: B023
            assert all(re.fullmatch(r"[a-z0-9_.:/-]+", it) for it in listed)
            # A registry such as `name:443` is stored as `name`, and must be typed with its port each time.
            assert all("." not in it.partition("/")[0] for it in listed) or standard(listed, field="f") == listed


@fuzz(damaged("python:3.12", "nvcr.io:443/nvidia/pytorch@sha256:ab", "docker.io/library/a", longest=300))
def test_an_image_comes_only_from_its_own_registry(image):
    assert not comes_from(image, ["other.example"])
    assert "/" in repository_of(image)


@fuzz(damaged("https://hooks.example.com:8443/a%20b?c=d", "http://[::1]/x", "https://bücher.example", longest=2_000))
def test_a_webhook_s_address(url):
    if (target := read(parse_url, url, refusal=Refusal)) is not REFUSED:
        assert re.fullmatch(r"[!-~]+", target.host + target.path)
        assert 1 <= target.port <= 65_535


@fuzz(damaged("3g.40gb, 2 x 1g.10gb", "whole", "1g.10gb+me"))
def test_mig_layout(text):
    if (layout := read(parse_layout, text, refusal=Refusal)) is not REFUSED:
        assert len(layout) <= MAX_SLICES
        assert parse_layout(", ".join(layout) or "whole") == layout


@fuzz(damaged("1024", longest=20_000).map(lambda text: text.encode().decode("latin-1")) | damaged("7", longest=5_000))
def test_content_length(text):
    length = read(content_length, SimpleNamespace(META={"CONTENT_LENGTH": text}, headers={}), refusal=Refusal)
    assert length is REFUSED or 0 <= length < 2**63


@fuzz(damaged("4bf92f35-77b3.a:1"), damaged("/api/v1/jobs/12/logs"))
def test_request_id(header, path):
    ids = read(ids_for, header, path)
    assert re.fullmatch(r"[!-~]{1,128}", ids["request_id"])
    assert 0 <= ids.get("job_id", 0) < 2**63


@fuzz(damaged("redis://u:p@h/0 Bearer abc input_value='x', input_type=str gy_a"))
def test_a_log_line_is_one_line(text):
    record = logging.makeLogRecord({"msg": text, "path": text, "name": "n", "levelname": "INFO"})
    assert read(journal.Formatter("text").format, record).isprintable()
    assert json.loads(read(journal.Formatter("json").format, record))["logger"] == "n"


@fuzz(damaged("90", "30d"), damaged("10.0.0.5", "10.1.0.0/24", "::1", longest=300))
def test_settings(days, proxy):
    kept = read(days_by_part, {"GPUYARD_KEEP_JOBS_DAYS": days}, refusal=ImproperlyConfigured)
    assert kept is REFUSED or kept["job"] == 0 or kept["job"] >= 30
    networks = read(networks_of, [proxy], refusal=ImproperlyConfigured)
    assert networks is REFUSED or len(networks) <= 1


@fuzz(damaged("# note\nA='b c'\n B=\"d\"\nC=e:1\n"), damaged("value", longest=300))
def test_settings_file(text, value):
    if (found := read(read_settings, text, "file", refusal=InstallError)) is not REFUSED:
        changed = read(with_settings, text, {"A": value}, refusal=InstallError)
        assert changed is REFUSED or read_settings(changed, "file") == found | {"A": value}


@fuzz(damaged("64Gi", "1500m", "1e3", "0.5") | st.none() | st.integers() | st.floats())
def test_kubernetes_quantity(text):
    value = read(quantity, text, refusal=ValueError)
    assert value is REFUSED or Decimal(0) <= value < 2**63


@fuzz(damaged("a.io/pool=gpu, zone in (a, b),!spot", "x!=y", "dedicated=ml:NoSchedule", "/mnt/a=fast", longest=20_000))
def test_kubernetes_options(text):
    if (selector := read(Selector, text, refusal=ValueError)) is not REFUSED:
        assert selector.matches({"a.io/pool": "gpu"}) in (True, False)
    if (toleration := read(Toleration.parse, text, refusal=ValueError)) is not REFUSED:
        assert toleration.covers(toleration.manifest())
    if (shares := read(parse_shares, [text], refusal=(AgentError, ValueError))) is not REFUSED:
        assert shares[0].path.startswith("/")


@fuzz(damaged("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", "Tesla-T4-SHARED", longest=63), damaged("4", longest=63))
def test_a_node_s_labels(product, number):
    labels = {"nvidia.com/gpu.product": product, "nvidia.com/gpu.replicas": number, "nvidia.com/gpu.memory": "40960"}
    if (kind := read(read_kind, "gpu", labels, [].append, refusal=ValueError)) is not REFUSED:
        assert kind.model
        assert 0 <= kind.memory_mib <= 40_960


@fuzz(damaged(DCGM))
def test_dcgm_text(text):
    with no_hang():
        samples = {(labels["UUID"], "", metric): value for metric, labels, value in rows_in(text)}
    reading = filled(GpuReading(uuid="GPU-a"), samples, "GPU-a", "")
    assert 0 <= (reading.utilisation or 0) <= 1
    assert math.isfinite(reading.power_w or 0)


@fuzz(damaged(b"# c\n*.tmp\n!keep/**/a?.[ch]\n/data/\nsp\\ \n**/x*y\n", longest=5_000), damaged("a.tmp", longest=250))
def test_ignore_file(folder, data, name):
    (folder / ".gitignore").write_bytes(data + b"\n" * 2)
    (folder / ".gpuyardignore").write_bytes(b"!ours\n")
    rules = read(_ignore.Rules().within, folder)
    with no_hang():
        assert rules.ignore((*folder.parts, "keep", name), is_folder=False) in (True, False)
        assert not rules.ignore((*folder.parts, "ours"), is_folder=True)


@fuzz(damaged(b'url = "https://a.example:8443/"\ntoken = "gy_x"\nproject = "p"\n', longest=20_000))
def test_client_configuration(folder, data):
    (folder / "client.toml").write_bytes(data)
    if (saved := read(_config._read, folder / "client.toml", refusal=GPUyardError)) is not REFUSED:
        assert saved["url"].startswith(("http://", "https://"))


@fuzz(damaged("https://a.example:8443/x/api/v1/", "localhost:8000", "[::1]:80", longest=2_000))
def test_a_server_s_address_has_one_spelling(text):
    if (url := read(_config.clean_url, text, refusal=GPUyardError)) is not REFUSED:
        assert _config.clean_url(url) == url


@fuzz(damaged("2026-03-01 09:00", "2026-3-1T09:00:30.5+01:00", "2026-03-01 UTC"))
def test_a_typed_time(text):
    moment = read(_times.with_zone, text, refusal=GPUyardError)
    assert moment is REFUSED or moment.utcoffset() is not None


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_ignore_file_works_with_any_line_ends(tmp_path, end):
    (tmp_path / ".gitignore").write_bytes(f"*.tmp{end}!keep.tmp{end}".encode())
    rules = _ignore.Rules().within(tmp_path)
    assert [rules.ignore((*tmp_path.parts, name), is_folder=False) for name in ("a.tmp", "keep.tmp")] == [True, False]


@fuzz(st.text("ab*?", min_size=1, max_size=8), st.text("ab", min_size=1, max_size=8), examples=200)
def test_a_glob_matches_as_the_standard_library_s_does(word, name):
    assert _ignore._matches(_ignore._parse(word, 0), (name,)) == fnmatchcase(name, word)


def test_many_stars_do_not_hang():
    rule = _ignore._parse("*a" * 40 + "*b", 0)
    assert [read(_ignore._matches, rule, (name,)) for name in ("a" * 200, "a" * 200 + "b")] == [False, True]


def test_what_long_runs_have_found(tmp_path):
    for registry in ("r.io:0", "r..io"):
        assert read(partial(standard_registries, field="f"), [registry], refusal=Refusal) is REFUSED
    assert read(parse_url, "https://bücher.ex\xa0ample", refusal=Refusal) is REFUSED
    assert _config.clean_url("https://a.example/x//api/v1/") == "https://a.example/x"
    (tmp_path / "client.toml").write_text("url = " + "1" * 5_000)
    assert read(_config._read, tmp_path / "client.toml", refusal=GPUyardError) is REFUSED
