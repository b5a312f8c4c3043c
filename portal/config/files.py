"""Which file storage the settings choose."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

_S3_OPTIONS = {
    "GPUYARD_S3_ENDPOINT": "endpoint_url",
    "GPUYARD_S3_REGION": "region_name",
    "GPUYARD_S3_ACCESS_KEY": "access_key",
    "GPUYARD_S3_SECRET_KEY": "secret_key",
    "GPUYARD_S3_CA_FILE": "verify",
}
VARIABLES = ("GPUYARD_FILES_DIR", "GPUYARD_FILES_URL", *_S3_OPTIONS)


def file_storage(environment: Mapping[str, str]) -> dict[str, Any]:
    """An entry of STORAGES."""
    given = {name: value for name in VARIABLES if (value := environment.get(name, "").strip())}
    if "GPUYARD_FILES_URL" not in given:
        if stray := sorted(given.keys() & _S3_OPTIONS.keys()):
            raise ImproperlyConfigured(f"{stray[0]} is set, and GPUYARD_FILES_URL names no bucket.")
        return {"BACKEND": "projects.sealing.storage.SealedStorage"}
    scheme, _, path = given["GPUYARD_FILES_URL"].partition("://")
    bucket, *folders = path.split("/")
    if scheme.lower() != "s3" or not bucket or set(path) & set("@:?#\\ ") or {".", ".."} & set(folders):
        raise ImproperlyConfigured(
            "GPUYARD_FILES_URL must be like s3://BUCKET or s3://BUCKET/FOLDER. The server goes in "
            "GPUYARD_S3_ENDPOINT, and a shared folder in GPUYARD_FILES_DIR."
        )
    if "GPUYARD_FILES_DIR" in given:
        raise ImproperlyConfigured("Set GPUYARD_FILES_URL or GPUYARD_FILES_DIR, and not both.")
    if ("GPUYARD_S3_ACCESS_KEY" in given) != ("GPUYARD_S3_SECRET_KEY" in given):
        raise ImproperlyConfigured("GPUYARD_S3_ACCESS_KEY and GPUYARD_S3_SECRET_KEY go together.")
    if not _is_web_address(given.get("GPUYARD_S3_ENDPOINT", "https://unset")):
        raise ImproperlyConfigured("GPUYARD_S3_ENDPOINT must be like https://s3.example.com:9000.")
    options = {option: given[name] for name, option in _S3_OPTIONS.items() if name in given}
    options |= {"bucket_name": bucket, "location": "/".join(filter(None, folders))}
    return {"BACKEND": "projects.sealing.bucket.SealedBucket", "OPTIONS": options}


def _is_web_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
