from random import Random
from urllib.parse import urlencode

import pytest

from scheduler.control.tick import tick
from scheduler.jobs import log_chunks, log_merging
from scheduler.jobs.error_lines import error_places, is_error
from scheduler.jobs.logs import archive_logs
from scheduler.models import LogChunk
from tests.support.callers import Host

ERRORS = [
    "Traceback (most recent call last):",
    '[rank3]:   File "/work/train.py", line 12, in <module>',
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
    "KeyError: 5",
    "AssertionError",
    "Exception: no data",
    "\x1b[31mERROR\x1b[0m: No matching distribution found for torhc",
    "2026-01-01 10:00:00,123 - trainer - ERROR - lost the loader",
    '{"level":"error","msg":"no route"}',
    "Error: it broke",
    "Error loading the checkpoint",
    "kernel.cu:3:1: error: expected a declaration",
    "fatal: not a git repository",
    "E0101 10:00:00.000000 12 torch/distributed/elastic/api.py:869] failed (exitcode: 1)",
    "2026-01-01 10:00:00.1: F tensorflow/core/util.cc:1] Check",
    "Segmentation fault (core dumped)",
    "Killed",
    "sh: 1: pyhton: not found",
    "cp: cannot stat 'x': No such file or directory",
]
NO_ERRORS = [
    " 45%|████▌     | 45/100 [00:12<00:15,  3.60it/s]",
    "Test Error: Accuracy: 85.1%, Avg loss: 0.41",
    "epoch 3: error: 0.031, loss: 0.2",
    "error rate 0.12",
    "error = 1e-3",
    "MeanSquaredError: 0.12",
    "mean_absolute_error: 0.3",
    "Finished with 0 errors",
    "UserWarning: this will raise a RuntimeError: soon",
    "INFO retrying after ConnectionError: reset",
    "Downloading error-prone-2.1.tar.gz",
    "commit 3e0f1e1",
    "",
]


@pytest.mark.parametrize("text", ERRORS + NO_ERRORS, ids=range(len(ERRORS + NO_ERRORS)))
def test_errors_are_told_by_their_words(text):
    assert is_error(text) == (text in ERRORS) == bool(error_places([text]))


def follow(api, job, **query):
    """Every page's lines, in the log's order, and how many pages there were."""
    pages, url = [], f"/jobs/{job}/logs?{urlencode(query)}"
    while url:
        page = api.owner.read(url)
        pages.append([line["text"] for line in page["results"]])
        url = page["next"]
    return [text for page in pages[:: -1 if "before" in query else 1] for text in page], len(pages)


@pytest.fixture
def gang(clock, api):
    """A running job of two ranks, and what they printed as (rank, text)."""
    hosts = [Host(f"gpu-{number}", gpus=1) for number in range(2)]
    job = api.owner.submit(gpus=1, nodes=2)
    tick()
    for phase in ("ready", "running"):
        for host in hosts:
            host.sync()
            host.report(job, phase)
    ranks = [member["node"] for member in api.owner.job(job)["attempts"][0]["members"]]
    hosts.sort(key=lambda host: ranks.index(host.name))
    dice, printed = Random(1), []
    for _ in range(40):
        rank = dice.randrange(2)
        words = dice.choices(
            ["step", "Größe \x1b[1mOK\x1b[0m", "ValueError: größe ok"], [20, 2, 1], k=dice.randint(1, 9)
        )
        texts = [f"{word} #{len(printed) + place}" for place, word in enumerate(words)]
        hosts[rank].print(job, *texts, offset=sum(it == rank for it, _ in printed), stream="stderr")
        printed += [(rank, text) for text in texts]
    return job, hosts, printed


@pytest.mark.parametrize("kept", ["live", "merged", "archived", "by an earlier release"])
def test_filters_find_the_same_lines_both_ways_however_the_log_is_kept(api, gang, clock, monkeypatch, kept):
    job, hosts, printed = gang
    if kept == "merged":
        monkeypatch.setattr(log_merging, "_PIECE_CHUNKS", 7)
        log_merging.merge_small_chunks()
        assert LogChunk.objects.count() == 10
    elif kept == "archived":
        for host in hosts:
            host.finish(job)
        clock.advance(3600)
        archive_logs()
        assert LogChunk.objects.get().file
    elif kept != "live":
        LogChunk.objects.update(rank=None, errors=None)
    monkeypatch.setattr(log_chunks, "_SCAN_LINES", 70)
    cases = [
        ({"search": "GRÖßE ok"}, [text for _, text in printed if "step" not in text]),
        ({"errors": "true"}, [text for _, text in printed if "Error" in text]),
        ({"rank": 1, "search": "#1"}, [text for rank, text in printed if rank == 1 and "#1" in text]),
        ({"rank": 0, "errors": "true"}, [text for rank, text in printed if rank == 0 and "Error" in text]),
    ]
    for query, expected in cases:
        assert expected
        assert follow(api, job, limit=9, **query)[0] == expected
        assert follow(api, job, limit=9, before=10**6, **query)[0] == expected
        download = api.owner.get(f"/jobs/{job}/logs/download?{urlencode(query)}").getvalue().decode()
        assert [line.partition("] ")[2] for line in download.splitlines()] == expected
    assert follow(api, job, after=3, before=7)[0] == [text for _, text in printed[3:6]]
    assert log_chunks.count_errors(job) == (len(cases[1][1]) if kept != "by an earlier release" else None)


def test_a_request_does_bounded_work_and_errors_open_only_their_own_chunks(api, gang, monkeypatch):
    job, _, printed = gang
    opened, open_chunk = [], log_chunks.open_chunk
    monkeypatch.setattr(log_chunks, "open_chunk", lambda chunk: opened.append(chunk) or open_chunk(chunk))
    (first,) = api.owner.read(f"/jobs/{job}/logs?errors=true&limit=1")["results"]
    assert (first["text"], first["error"], len(opened)) == (next(it for _, it in printed if "Error" in it), True, 1)
    monkeypatch.setattr(log_chunks, "_SCAN_CHUNKS", 15)
    assert follow(api, job, search="absent") == ([], 3)
    assert follow(api, job, search=".*") == ([], 3)


@pytest.mark.parametrize("query", ["search=" + "x" * 201, "search=%00", "errors=maybe", "before=0"], ids=range(4))
def test_a_bad_filter_is_refused_by_name(api, host, query):
    reply = api.owner.get(f"/jobs/{api.owner.submit()}/logs?{query}")
    assert reply.status_code == 400
    assert query.partition("=")[0] in reply.text


def test_a_place_far_beyond_the_end_is_harmless(api, gang):
    job, _, printed = gang
    assert follow(api, job, after=10**30, search="step")[0] == []
    assert follow(api, job, after=10**30, before=5)[0] == []
    assert len(follow(api, job, before=10**30, task=10**30)[0]) == 0 < len(printed)
