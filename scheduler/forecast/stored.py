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
from scheduler.core.types import Policy, Snapshot
from scheduler.forecast.experience import Experience
from scheduler.forecast.track import Track
from scheduler.forecast.types import Forecast

_FORMAT = 1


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
        history = self.snapshot.history or History()
        head = _FORMAT, replace(self.snapshot, history=None), self.policy, self.experience, history.to_json(), self.jobs
        arrays = {
            f"{number} {field.name}": getattr(track, field.name)
            for number, track in enumerate(self.tracks)
            for field in fields(Track)
        }
        file = io.BytesIO()
        np.savez_compressed(file, head=np.frombuffer(_adapter().dump_json(head, exclude_defaults=True), "u1"), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Plans":
        """Raises ValueError for anything but plans of this version. Make new ones then."""
        try:
            with np.load(io.BytesIO(content)) as file:
                version, snapshot, policy, experience, history, jobs = _adapter().validate_json(file["head"].tobytes())
                if version != _FORMAT:
                    raise ValueError(f"the plans are of format {version}, not {_FORMAT}")
                names = [field.name for field in fields(Track)]
                tracks = tuple(
                    Track(*(file[f"{number} {name}"] for name in names)) for number in range(len(file) // len(names))
                )
        except (BadZipFile, EOFError, KeyError, zlib.error) as error:
            raise ValueError(f"the plans cannot be read: {error}") from error
        return cls(replace(snapshot, history=History.from_json(history)), policy, experience, tracks, jobs)


@cache
def _adapter() -> TypeAdapter[Any]:
    adapter: TypeAdapter[Any] = TypeAdapter(tuple[int, Snapshot, Policy, Experience, str, Mapping[int, Forecast]])
    # The history is stored in its own form, so this field is always None.
    adapter.rebuild(_types_namespace={"History": int})
    return adapter
