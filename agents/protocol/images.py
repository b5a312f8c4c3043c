"""Where an image's name leads. The server and the node must agree on it, and both with the engine."""

from collections.abc import Iterable

HUB = "docker.io"
_HUB_NAMES = (HUB, "index.docker.io", "registry-1.docker.io", "registry.hub.docker.com")


def is_registry(first_part: str) -> bool:
    """The engine's test of what stands before the first slash. Anything else is an account on Docker Hub."""
    return "." in first_part or ":" in first_part or first_part == "localhost" or first_part != first_part.lower()


def standard_registry(registry: str) -> str:
    host, colon, port = registry.lower().partition(":")
    host, port = host.removesuffix("."), port.lstrip("0")
    address = f"{host}:{port}" if colon and port != "443" else host
    return HUB if address in _HUB_NAMES else address


def repository_of(image: str) -> str:
    """One spelling for all, with no tag or digest: `python:3.12` is `docker.io/library/python`."""
    name = image.partition("@")[0]
    first, slash, rest = name.partition("/")
    registry, path = (standard_registry(first), rest) if slash and is_registry(first) else (HUB, name)
    path = path.partition(":")[0]
    return f"{registry}/library/{path}" if registry == HUB and "/" not in path else f"{registry}/{path}"


def comes_from(image: str, sources: Iterable[str]) -> bool:
    """Each source is a registry, or a registry and the first parts of a path, in the standard spelling."""
    repository = repository_of(image)
    return ".." not in repository.split("/") and any(f"{repository}/".startswith(f"{source}/") for source in sources)
