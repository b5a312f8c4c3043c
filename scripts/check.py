"""What `./test [--all] [pytest arguments]` runs, once the environment is set up."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
HEAVY_SUITES = ("docker", "browser", "frameworks", "kubernetes", "drill", "demo")
MAX_WORKERS = 4  # Each has its own servers and stacks.

STATIC_CHECKS: dict[str, list[str | Path]] = {
    "ruff check": [BIN / "ruff", "check", "--quiet"],
    "ruff format": [BIN / "ruff", "format", "--check", "--quiet"],
    "mypy": [BIN / "mypy"],
    "import rules": [BIN / "lint-imports"],
    "missing migrations": [sys.executable, "-m", "tests.support.migrations"],
}


def main(arguments: list[str]) -> int:
    everything = "--all" in arguments
    arguments = [argument for argument in arguments if argument != "--all"]
    if {"-h", "--help"} & set(arguments):
        print(f"usage: ./test [--all] [pytest arguments]\n--all adds the suites {', '.join(HEAVY_SUITES)}.")
        return 0

    paths = {argument: path for argument in arguments if (path := as_test_path(argument))}
    pytest: list[str | Path] = [BIN / "pytest"]
    if everything:
        pytest += ["-p", "tests.support.no_skips"]
    elif not any("::" in path for path in paths):
        # Comes first, so that a -m of the caller's replaces it.
        pytest += ["-m", " and ".join(f"not {suite}" for suite in HEAVY_SUITES)]
    picks_tests = bool(paths) or any(argument.startswith(("-k", "-m", "--lf")) for argument in arguments)
    if not picks_tests:
        workers = min(len(os.sched_getaffinity(0)), MAX_WORKERS)
        pytest += ["-n", str(workers), "--dist", "loadgroup", "--no-loadscope-reorder"]
    pytest += [paths.get(argument, argument) for argument in arguments]
    steps = {"pytest": pytest} if picks_tests else STATIC_CHECKS | {"pytest": pytest}
    failed = [name for name, command in steps.items() if not passes(name, command)]
    print(f"\nFailed: {', '.join(failed)}" if failed else f"\nPassed: {', '.join(steps)}")
    return 1 if failed else 0


def as_test_path(argument: str) -> str | None:
    """Checks run in the checkout's root, and the caller may be elsewhere."""
    name, separator, test = argument.partition("::")
    for path in (Path(name).resolve(), (ROOT / name).resolve()):
        if path.is_relative_to(ROOT / "tests") and os.path.exists(path) and name:
            return f"{path}{separator}{test}"
    return None


def passes(name: str, command: list[str | Path]) -> bool:
    print(f"== {name}", flush=True)
    began = time.monotonic()
    with subprocess.Popen(command, cwd=ROOT) as process:
        try:
            status = process.wait()
        except KeyboardInterrupt:
            # The terminal interrupts the check too. pytest needs time to report, and to remove its test hosts.
            process.wait()
            sys.exit(128 + signal.SIGINT)
    print(f"== {name}: {'FAILED' if status else 'passed'} in {time.monotonic() - began:.0f} s", flush=True)
    return status == 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
