"""Small copies of a job's pictures. They are drawn anew, so nothing that a job wrote is served as the portal's own."""

import io
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO

from PIL import Image

from projects.errors import NotFound, quoted
from scheduler.jobs.models import Output

_FORMATS = {"png": "PNG", "jpg": "JPEG", "jpeg": "JPEG", "webp": "WEBP", "bmp": "BMP", "tga": "TGA", "ppm": "PPM"}
_FORMATS |= {"tif": "TIFF", "tiff": "TIFF"}
_MAX_PIXELS = 40_000_000  # 8K fits.
_MAX_BYTES = 2**30
SIZES = {"small": 480, "large": 1920}
_decoding = threading.Semaphore(2)  # A large picture takes 160 MB while it is open.


def has_preview(output: Output) -> bool:
    return _suffix(output) in _FORMATS


def preview(output: Output, size: str) -> bytes:
    """As WebP, which keeps a transparent background."""
    with _decoding:
        return _draw(output, SIZES[size])


def _draw(output: Output, side: int) -> bytes:
    drawn = io.BytesIO()
    try:
        with _copy_of(output) as file, Image.open(file, formats=sorted(set(_FORMATS.values()))) as picture:
            if picture.width * picture.height > _MAX_PIXELS:
                raise NotFound(f"{quoted(output.path)} has more than {_MAX_PIXELS:,} pixels. Download it instead.")
            # Converting 16-bit grey would clip it to white.
            shown = picture.point(lambda level: level / 257) if picture.mode.startswith("I") else picture
            shown = shown.convert("RGBA" if shown.has_transparency_data else "RGB")
            shown.thumbnail((side, side))
            shown.save(drawn, "WEBP", quality=85, method=2)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise NotFound(f"{quoted(output.path)} cannot be read as a picture. Download it instead.") from None
    return drawn.getvalue()


@contextmanager
def _copy_of(output: Output) -> Iterator[IO[bytes]]:
    """A decoder jumps about, and a sealed file is read from its start after each jump back."""
    if output.size > _MAX_BYTES:
        raise NotFound(f"{quoted(output.path)} has more than {_MAX_BYTES // 2**30} GiB. Download it instead.")
    with output.file.open("rb") as stored, tempfile.SpooledTemporaryFile(max_size=2**25) as copy:
        shutil.copyfileobj(stored, copy)
        copy.seek(0)
        yield copy


def _suffix(output: Output) -> str:
    return PurePosixPath(output.path).suffix[1:].lower()
