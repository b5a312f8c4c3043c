"""What a program's last lines say of why it failed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from scheduler.jobs.error_lines import is_aside, is_error, plain

_READ_CHARS = 1_000
# A cause that is named this many errors before the last one still counts, as in a chain of exceptions.
_CHAINED = 3


@dataclass(frozen=True, slots=True)
class Sign:
    cause: str
    pattern: str
    title: str
    explanation: str
    next_step: str


GPU_MEMORY = Sign(
    "gpu_memory",
    r"CUDA (?:error: )?out of memory|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|CU\w+_STATUS_ALLOC_FAILED"
    r"|(?:torch|cuda|cupy)[\w.]{0,30}OutOfMemoryError|OOM when allocating tensor.{0,300}GPU"
    r"|RESOURCE_EXHAUSTED: Out of memory|out of GPU memory|Cuda failure.{0,6}out of memory",
    "It ran out of GPU memory",
    "The program asked its GPU for more memory than was free.",
    "Lower the batch size, or use mixed precision or gradient checkpointing.",
)
MEMORY = Sign(
    "memory",
    r"\bMemoryError|ArrayMemoryError|std::bad_alloc|Cannot allocate memory|can't allocate memory"
    r"|DataLoader worker.{0,40}killed by signal: (?:Killed|Bus error)|insufficient shared memory"
    r"|lang\.OutOfMemoryError",
    "It ran out of RAM",
    "The program needed more main memory than the job has. This is not the GPU's memory.",
    "Load less at once, or use fewer data-loader workers.",
)
# When one process dies its peers report these, so they are the cause only where nothing else is.
PEER = Sign(
    "peer_lost",
    r"NCCL (?:error|communicator|timeout)|nccl\w{1,20}Error|Dist(?:Backend|Network|Store)Error"
    r"|collective operation timeout|Connection (?:reset|closed) by peer",
    "Its ranks lost touch with each other",
    "One process stopped answering the others. Usually it had failed or hung first.",
    "Look at the first error of every rank. If there is none, run it again with NCCL_DEBUG=INFO in env.",
)
SIGNS = (
    GPU_MEMORY,
    MEMORY,
    Sign(
        "disk_full",
        r"No space left on device|Disk quota exceeded",
        "A disk was full",
        "The program could not write a file, because its volume or its scratch space had no room.",
        "Delete what is no longer needed, keep fewer checkpoints, or ask a manager for a larger volume.",
    ),
    Sign(
        "cuda_mismatch",
        r"CUDA driver version is insufficient|NVIDIA driver on your system is too old|no kernel image is available"
        r"|not compiled with CUDA|libcud\w{0,10}\.so[.0-9]{0,12}: cannot open",
        "Its CUDA does not suit this GPU or driver",
        "The program was built for another CUDA version or another kind of GPU than the node has.",
        "Use an image built for this GPU, or say what it needs in resources.cuda and resources.gpu_models.",
    ),
    Sign(
        "no_gpu",
        r"No CUDA GPUs are available|Found no NVIDIA driver|no CUDA-capable device|invalid device ordinal",
        "It looked for a GPU that it does not have",
        "A job sees only the GPUs that it asked for, and they are numbered from 0.",
        "Ask for as many as the program uses in resources.gpus, and do not set CUDA_VISIBLE_DEVICES.",
    ),
    Sign(
        "gpu_code",
        r"device-side assert|illegal memory access",
        "Its code failed on the GPU",
        "A kernel read or wrote out of bounds, most often because a label or an index is too large.",
        "Run it with CUDA_LAUNCH_BLOCKING=1 in env, and the traceback will name the real line.",
    ),
    Sign(
        "missing_package",
        r"ModuleNotFoundError|ImportError|No module named|cannot open shared object file",
        "A package is missing",
        "The program imports something that is neither in its image nor in its uploaded folder.",
        "Install it in setup, such as pip install --user NAME, or use an image that has it.",
    ),
    Sign(
        "install_failed",
        r"No matching distribution found|ResolutionImpossible|Failed building wheel|Unable to locate package",
        "A package could not be installed",
        "The installer found no version that suits this image, or could not build it.",
        "Check its name and version, and that the project may reach the package index.",
    ),
    Sign(
        "missing_command",
        r"command not found|: not found\s*$",
        "The command was not found",
        "The job's image has no program of that name.",
        "Check the spelling, use an image that has it, or install it in setup.",
    ),
    Sign(
        "missing_file",
        r"FileNotFoundError|No such file or directory",
        "A file is missing",
        "A job sees only its image, its uploaded folder and its volumes.",
        "Check the path. Upload the file with the job, or mount the volume that holds it.",
    ),
    Sign(
        "permission",
        r"PermissionError|Permission denied|Read-only file system",
        "It was not allowed to use a file",
        "Jobs do not run as root, and data sets are read-only.",
        "Write to the working directory, $GPUYARD_OUTPUT_DIR or a volume. Make a script executable with chmod +x.",
    ),
    Sign(
        "network",
        r"failure in name resolution|Name or service not known|Could not resolve host|Network is unreachable"
        r"|Max retries exceeded with url",
        "It could not reach another machine",
        "A name did not resolve or a connection failed. The project's network may not allow that destination.",
        "Check the address and the project's egress policy, or put the data on a volume first.",
    ),
    Sign(
        "crash",
        r"Segmentation fault|core dumped|Illegal instruction|terminate called",
        "The program crashed",
        "Native code in it, or in one of its libraries, did something that the system does not allow.",
        "Check that the libraries' versions suit each other. PYTHONFAULTHANDLER=1 in env shows where Python was.",
    ),
    PEER,
)
_PATTERNS = [(sign, re.compile(sign.pattern, re.IGNORECASE)) for sign in SIGNS]
# These frame an error, or are a launcher's report that a process has failed.
_NO_CAUSE = re.compile(
    r'Traceback \(most|File "[^"]{1,300}", line|ChildFailedError|CalledProcessError|failed \(exitcode|\.py FAILED'
    r"|error_file:|exits with return code|Exception in thread|CUDA kernel errors might|ProcessRaisedException"
)


def find_cause(texts: Sequence[str]) -> tuple[Sign | None, int | None]:
    """The sign, if it is a known one, and the index of the line that is the evidence."""
    errors = _errors_from_the_end(texts)
    found: tuple[Sign | None, int | None] = (None, None)
    for found in errors:
        if found[0] is not PEER:
            break
    last_sign, last = found
    if last_sign is None and last is not None:
        # An error that the program survived, and then went on printing, is not the cause.
        for sign, place in islice(errors, _CHAINED):
            if sign and any(_is_chained(text) for text in texts[place:last]):
                return sign, place
    return found


def _errors_from_the_end(texts: Sequence[str]) -> Iterator[tuple[Sign | None, int]]:
    for place in reversed(range(len(texts))):
        text = plain(texts[place][:_READ_CHARS])
        sign = next((sign for sign, pattern in _PATTERNS if pattern.search(text)), None)
        if (is_error(text) or (sign and not is_aside(text))) and not _NO_CAUSE.search(text):
            yield sign, place


def _is_chained(text: str) -> bool:
    return "During handling of the above exception" in text or "was the direct cause of" in text
