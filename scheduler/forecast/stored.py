"""Forward plans, and their form for passing between processes: JSON and NumPy's arrays in one compressed file."""

import io
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pydantic import TypeAdapter

from scheduler.core.history import History
from scheduler.core.types import Node, Policy, Request, Running, Snapshot
from scheduler.forecast.experience import Experience
from scheduler.forecast.track import Track
from scheduler.forecast.types import Forecast

_FORMAT = 2
# Parsing a line holds up the process's other threads, and all of a large pool in one would stop its syncs for seconds.
_PER_LINE = 100
_Line = tuple[tuple[Node, ...], tuple[Running, ...], tuple[Request, ...], tuple[tuple[int, Forecast], ...]]


@dataclass(frozen=True, slots=True)
class Plans:
    snapshot: Snapshot
    policy: Policy
    experience: Experience  # without its arrivals, which are in the tracks
    tracks: tuple[Track, ...]
    jobs: Mapping[int, Forecast]  # the running ones, and the waiting ones that can start as things stand

    @property
    def made_s(self) -> float:
        return self.snapshot.now_s

    def to_bytes(self) -> bytes:
        snapshot = self.snapshot
        bare = replace(snapshot, nodes=(), running=(), waiting=(), history=None)
        head = _FORMAT, bare, self.policy, self.experience, (snapshot.history or History()).to_json()
        lists = snapshot.nodes, snapshot.running, snapshot.waiting, tuple(self.jobs.items())
        lines = [_adapter().dump_json(head, exclude_defaults=True)]
        for first in range(0, max(map(len, lists)), _PER_LINE):
            line = tuple(it[first : first + _PER_LINE] for it in lists)
            lines.append(_line_adapter().dump_json(line, exclude_defaults=True))
        arrays = {
            f"{number} {field.name}": getattr(track, field.name)
            for number, track in enumerate(self.tracks)
            for field in fields(Track)
        }
        file = io.BytesIO()
        np.savez_compressed(file, head=np.frombuffer(b"\n".join(lines), "u1"), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Plans":
        """Raises ValueError for anything but plans of this version. Make new ones then."""
        try:
            with np.load(io.BytesIO(content)) as file:
                head, *lines = file["head"].tobytes().split(b"\n")
                if not head.startswith(b"[%d," % _FORMAT):
                    raise ValueError(f"the plans are not of format {_FORMAT}")
                _, snapshot, policy, experience, history = _adapter().validate_json(head)
                names = [field.name for field in fields(Track)]
                tracks = tuple(
                    Track(*(file[f"{number} {name}"] for name in names)) for number in range(len(file) // len(names))
                )
        except (BadZipFile, EOFError, KeyError, zlib.error) as error:
            raise ValueError(f"the plans cannot be read: {error}") from error
        parts = [_line_adapter().validate_json(line) for line in lines]
        nodes, running, waiting, jobs = (tuple(it for part in parts for it in part[place]) for place in range(4))
        snapshot = replace(snapshot, nodes=nodes, running=running, waiting=waiting, history=History.from_json(history))
        return cls(snapshot, policy, experience, tracks, dict(jobs))


@cache
def _line_adapter() -> TypeAdapter[Any]:
    return TypeAdapter(_Line)


@cache
def _adapter() -> TypeAdapter[Any]:
    adapter: TypeAdapter[Any] = TypeAdapter(tuple[int, Snapshot, Policy, Experience, str])
    # The history is stored in its own form, so this field is always None.
    adapter.rebuild(_types_namespace={"History": int})
    return adapter
