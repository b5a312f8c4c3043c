"""Finds the server, token and project: arguments first, then the environment, then one file."""

import json
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from gpuyard._errors import ConfigError
from gpuyard._trust import certificates_in, read_authority

StrPath = str | os.PathLike[str]

LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
MAX_FILE_BYTES = 64 * 1024


@dataclass(frozen=True)
class Config:
    url: str
    token: str = field(repr=False)
    project: str | None = None
    file: Path | None = None
    authority: str | None = field(default=None, repr=False)  # in PEM, for a server with a private one


def resolve(
    url: str | None, token: str | None, project: str | None, file: StrPath | None, ca_file: StrPath | None = None
) -> Config:
    url = url or from_environment("URL")
    token = token or from_environment("TOKEN")
    project = project or from_environment("PROJECT")
    path = _file_to_read(file)
    try:
        saved = _read(path) if path else {}
    except ConfigError:
        if file or not (url and token):
            raise
        saved = {}  # Everything needed was given, so a broken file is no obstacle.

    url = url or saved.get("url")
    if not url:
        raise ConfigError("No server is set. Run `gpuyard login URL`, or set GPUYARD_URL and GPUYARD_TOKEN.")
    url = clean_url(url)
    if saved.get("url") != url:
        saved = {}  # A token is only ever sent to the server that it was saved for.
    token = token or saved.get("token")
    if not token:
        raise ConfigError(f"There is no token for {url}. Run `gpuyard login {url}`, or set GPUYARD_TOKEN.")
    token = clean_token(token)
    if token == saved.get("token"):  # Another account may have no right to the saved project.
        project = project or saved.get("project")
    ca_file = (ca_file or from_environment("CA_FILE")) if url.startswith("https://") else None
    return Config(url, token, project or None, path, read_authority(ca_file) if ca_file else saved.get("ca"))


def saved_authority(url: str, file: StrPath | None) -> str | None:
    """The one that an earlier login to this server has trusted."""
    try:
        saved = _read(path) if (path := _file_to_read(file)) else {}
    except ConfigError:
        return None
    return saved.get("ca") if saved.get("url") == url else None


def save(config: Config, file: StrPath | None) -> Path:
    from gpuyard._files import replacing

    path = _named_file(file) or _user_file()
    values = {"url": config.url, "token": config.token, "project": config.project, "ca": config.authority}
    text = "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items() if value)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(Path(os.path.realpath(path)), mode=0o600) as stream:
            stream.write(text.encode())
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}. Name another file with --config.") from error
    return path


def from_environment(name: str) -> str | None:
    return os.environ.get(f"GPUYARD_{name}", "").strip() or None


def clean_url(typed: str) -> str:
    """One spelling for each server, so that URLs can be compared."""
    text = typed.strip()
    wrong = ConfigError(f"{typed[:200]!r} is not a server's URL. Write it like https://gpuyard.example.com.")
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        host, port = parts.hostname, parts.port
    except ValueError:
        raise wrong from None
    if parts.username is not None:
        raise ConfigError("The server's URL must not hold a user name or password. GPUyard takes a token.")
    if not host or parts.scheme not in ("", "http", "https") or re.search(r"[\s\x00-\x1f]", text):
        raise wrong
    scheme = parts.scheme or ("http" if LOOPBACK.fullmatch(host) else "https")
    address = f"[{host}]" if ":" in host else host
    if port is not None and port != {"http": 80, "https": 443}[scheme]:
        address += f":{port}"
    path = parts.path.rstrip("/")
    while path.endswith("/api/v1"):
        path = path.removesuffix("/api/v1").rstrip("/")
    return f"{scheme}://{address}{path}"


def clean_token(typed: str) -> str:
    token = typed.strip()
    if not re.fullmatch(r"[!-~]{1,4096}", token):
        raise ConfigError("That is not a token: a token is one word of ASCII. Copy it again from the Tokens page.")
    return token


def _named_file(file: StrPath | None) -> Path | None:
    name = file or from_environment("CONFIG")
    return Path(os.path.expanduser(name)) if name else None


def _user_file() -> Path:
    base = os.environ.get("XDG_CONFIG_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.config"), "gpuyard", "client.toml")


def _file_to_read(file: StrPath | None) -> Path | None:
    if named := _named_file(file):
        return named
    candidates = [_user_file()]
    environment = Path(sys.prefix)
    if environment.name == ".venv":
        # What ./run leaves in a checkout. The working folder is not searched: anyone may have put a file there.
        candidates.append(environment.parent / ".gpuyard" / "client.toml")
    return next((path for path in candidates if os.path.exists(path)), None)


def _read(path: Path) -> dict[str, str]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    fix = "Correct it, or run `gpuyard login URL` to write it anew."
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is over 64 KiB, so it is not a client's configuration. Name another file.")
        table = tomllib.loads(decode(content))
    except OSError as error:
        raise ConfigError(f"Cannot read the configuration file {path}: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. {fix}") from error
    except ValueError as error:
        raise ConfigError(f"{path} is not valid TOML: a number has too many digits. {fix}") from error

    saved = {key: table[key] for key in ("url", "token", "project", "ca") if key in table}
    for key, value in saved.items():
        if not isinstance(value, str):
            raise ConfigError(f"{path}: {key} must be text in quotes. {fix}")
    if saved.get("ca") and not (saved["ca"].isascii() and certificates_in(saved["ca"].encode())):
        raise ConfigError(f"{path}: ca must be the text of a certificate. {fix}")
    if not saved.get("url"):
        raise ConfigError(f"{path} has no url. {fix}")
    try:
        return {key: value.strip() for key, value in saved.items()} | {"url": clean_url(saved["url"])}
    except ConfigError as error:
        raise ConfigError(f"{path}: {error.detail}") from error


def decode(content: bytes, errors: str = "strict") -> str:
    """Text as editors and shells save it: UTF-8 with or without a byte order mark, or UTF-16 with one."""
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return content.decode("utf-16", "replace")
    return content.decode("utf-8-sig", errors)
