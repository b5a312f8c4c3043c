"""Which of a log's lines are errors. It goes by the words, since programs print their progress to stderr as well.

A line is judged alone, so the verdict is the same however the log is cut into chunks and pages.
"""

import re
from collections.abc import Sequence

# An error names itself early, and this bounds the work on a long line.
_JUDGED_CHARS = 1_000
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]?")
_A_NUMBER = r"\s{0,8}-?[0-9.]{1,24}(?:e-?[0-9]{1,3})?%?(?:\s*$|\s?[,|;]|\s{1,8}\w{1,40}[:=])"
_PHRASES = (
    "traceback (most recent call last)",
    "out of memory",
    "segmentation fault",
    "core dumped",
    "bus error",
    "cuda error",
    "nccl error",
    "no space left on device",
    "disk quota exceeded",
    "permission denied",
    "no such file or directory",
    "command not found",
    "no module named",
    "terminate called",
    "could not be pulled",
)
_ERROR = re.compile(
    "|".join(
        [
            # An exception's name, but not a metric's, such as MeanSquaredError.
            r"(?:\w(?<!Squared)(?<!Absolute)(?<!Percentage)(?<!Logarithmic)(?<!Calibration)Error|Exception)(?::|\s*$)",
            r"Exception in thread",
            r'File "[^"]{1,300}", line [0-9]+',
            r"\b(?:ERROR|FATAL|CRITICAL|PANIC|FAILED)\b(?![=:]" + _A_NUMBER + ")",
            r'(?i:\b(?:level|severity|levelname)"?[=:] ?"?(?:error|fatal|critical)\b)',
            # "error" that begins the line or follows a prefix, but not a measurement such as "error: 0.03".
            r"(?i:(?:^\s{0,8}|[\]:] |\[)(?:error|fatal|panic)\b(?! ?(?:rate|bar|=))(?!:?" + _A_NUMBER + "))",
            r"(?:^|\]:?)[EF][0-9]{4} [0-9:]{8}|[0-9]: [EF] \w",  # glog, as PyTorch and TensorFlow write it
            r"(?:^|[0-9] )Killed\b|: not found\s*$|Assertion .{1,200} failed",
            "(?i:" + "|".join(map(re.escape, _PHRASES)) + ")",
        ]
    )
)
_NO_ERROR = re.compile(r'\b(?:WARN|WARNING|INFO|DEBUG)\b|[Ww]arning:|level"?[=:] ?"?(?:warn|info|debug)|[0-9]: [IW] \w')
_GLOG_HINTS = (": e ", ": f ", "e0", "e1", "f0", "f1")
# Every error holds one of these, in lower case. Looking for them is far quicker than the patterns are.
_HINTS = (
    "error",
    "exception",
    'file "',
    "fatal",
    "critical",
    "panic",
    "failed",
    "killed",
    ": not found",
    *_PHRASES,
    *_GLOG_HINTS,
)


def plain(text: str) -> str:
    """Without colour codes."""
    return _CONTROL.sub("", text) if "\x1b" in text else text


def is_error(text: str) -> bool:
    text = plain(text[:_JUDGED_CHARS])
    found = _ERROR.search(text)
    return found is not None and not _NO_ERROR.search(text, 0, found.start())


def is_aside(text: str) -> bool:
    """A warning, or a line of a lower level still."""
    return bool(_NO_ERROR.search(text))


def error_places(texts: Sequence[str]) -> list[int]:
    """The indexes of the errors among many lines."""
    lowered = [plain(text[:_JUDGED_CHARS]).lower() for text in texts]
    whole = "\n".join(lowered)
    suspects = {place for hint in _HINTS if hint in whole for place, text in enumerate(lowered) if hint in text}
    return [place for place in sorted(suspects) if is_error(texts[place])]
