"""A control plane's folder of configuration: the settings, and the files that follow from them."""

import json
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from urllib.parse import unquote, urlsplit

import yaml

from portal.install.env_file import read_settings, with_settings
from portal.install.errors import InstallError
from portal.install.first_settings import Wishes, first_settings
from portal.local.address import bracketed
from portal.local.files import write_private
from portal.local.ports import LOOPBACK
from portal.tls.authority import FILE as AUTHORITY_FILE
from portal.tls.authority import Authority
from portal.tls.company import read_identity
from portal.tls.identity import Identity
from portal.tls.names import asked_names, require_name

CERTIFICATES_LAST = timedelta(days=730)  # Nothing renews them but the next `configure`.
CERTIFICATE = "server-with-key.pem"
USUAL_DATA = Path("/var/lib/gpuyard")
_NEEDED = ("DATABASE_URL", "REDIS_URL", "GPUYARD_DATA_DIR", "GPUYARD_PUBLIC_URL", "GPUYARD_WEB_LISTEN")
_GRAFANA_SECRETS = ("GF_SECURITY_ADMIN_PASSWORD", "GF_SECURITY_SECRET_KEY")
_MAY_BE_THERE = ("tls", "metrics", "lost+found")
_FOLDER_ITSELF = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass(frozen=True)
class Site:
    """Its files belong to root, and the services read them through their group, so no service can change them."""

    folder: Path
    uid: int
    gid: int

    @property
    def settings_file(self) -> Path:
        return self.folder / "gpuyard.env"

    @property
    def inner_ca(self) -> Path:
        return self.folder / "portal/built-in-ca.pem"

    def found(self, wishes: Wishes, data: Path) -> Identity:
        if any((data / name).exists() for name in ("files", "keys.json")):
            raise InstallError(
                f"{data} holds a pool's data, and new keys could not read it. Put its settings back in "
                f"{self.settings_file}, or choose another --data."
            )
        others = sorted(it.name for it in data.glob("[!.]*") if it.name not in _MAY_BE_THERE)
        if others and data != USUAL_DATA:
            raise InstallError(
                f"{data} holds {others[0]}, and would be closed to all but GPUyard. Give --data a folder of its own."
            )
        return self._write_all(first_settings(wishes, data=data, inner_ca=self.inner_ca), compose=wishes.compose)

    def renew(self, *, compose: bool = False) -> Identity:
        try:
            text = self.settings_file.read_bytes().decode()
        except UnicodeError:
            raise InstallError(f"{self.settings_file} is not text in UTF-8.") from None
        return self._write_all(text, compose=compose or (self.folder / "postgres").is_dir())

    def _write_all(self, text: str, *, compose: bool) -> Identity:
        """Returns the portal's certificate. No file changes unless all of them can be made."""
        settings = read_settings(text, self.settings_file)
        if missing := [name for name in _NEEDED if not settings.get(name)]:
            raise InstallError(f"{self.settings_file} lacks {missing[0]}.")
        data = Path(settings["GPUYARD_DATA_DIR"])
        authority = self._authority(data)
        names = [LOOPBACK, "localhost", *(name for name, _ in asked_names(settings))]
        inner, company = authority.issue(names, CERTIFICATES_LAST), self._company(settings)
        public = company or authority.issue(names, CERTIFICATES_LAST)
        port = _port(listen := f"//{settings['GPUYARD_WEB_LISTEN']}", "GPUYARD_WEB_LISTEN")
        name = urlsplit(settings["GPUYARD_PUBLIC_URL"]).hostname or ""
        reached_at = LOOPBACK if urlsplit(listen).hostname in ("0.0.0.0", LOOPBACK, "localhost") else name
        own_name = name if company else reached_at  # A company's certificate does not name loopback.
        ca_file = str(self.folder / "portal/ca.pem") if public.authority else ""
        text = with_settings(
            text,
            {
                "GPUYARD_TLS_CERT": str(self.folder / "portal" / CERTIFICATE),
                "GPUYARD_CA_FILE": ca_file,
                "GPUYARD_GATEWAY_PORTAL_URL": f"https://{bracketed(own_name)}:{port}",
            },
        )
        files = {
            f"portal/{CERTIFICATE}": public.pem,
            "portal/ca.pem": public.authority_pem,
            "portal/built-in-ca.pem": inner.authority_pem,
            f"redis/{CERTIFICATE}": inner.pem,
            "redis/redis.conf": self._redis_config(settings["REDIS_URL"]),
        }
        if compose:
            files |= self._postgres_files(settings["DATABASE_URL"], inner)
            files |= self._prometheus_files(public, f"{bracketed(reached_at)}:{port}", own_name, data)
            self._own_folder(data / "metrics", 0o750)

        self.folder.mkdir(exist_ok=True, parents=True)
        self.folder.chmod(0o755)
        for name, content in files.items():
            self._share(self.folder / name, content)
        if compose:
            self._write_grafana_settings(settings["GPUYARD_PUBLIC_URL"])
        write_private(self.settings_file, text)  # Last, so that a first run which was cut short can be repeated.
        return public

    def _authority(self, data: Path) -> Authority:
        """It lies with the data, where `backup` and `issue_certificate` look for it."""
        if self.settings_file.exists() and self.inner_ca.exists() and not (data / "tls" / AUTHORITY_FILE).exists():
            raise InstallError(
                f"{data / 'tls'} lacks the authority that hosts and clients trust. Copy that folder from the first "
                f"machine, or restore a backup. For a new authority, which all must be told of, delete {self.inner_ca}."
            )
        for folder in (data, data / "tls"):
            self._own_folder(folder, 0o700)
        authority = Authority.of(data / "tls")
        for file in (data / "tls").iterdir():
            if file.lstat().st_uid == 0:
                os.chown(file, self.uid, self.gid, follow_symlinks=False)
        return authority

    def _company(self, settings: Mapping[str, str]) -> Identity | None:
        certificate, key, ca = (self.folder / "company" / f"{name}.pem" for name in ("certificate", "key", "ca"))
        if not certificate.parent.exists():
            return None
        certificate.parent.chmod(0o700)  # It holds a key as the operator has copied it, and no service reads it.
        identity = read_identity(certificate, key if key.exists() else certificate, ca if ca.exists() else None)
        for name, setting in asked_names(settings):
            # The first may be a proxy's, and Redis shows a built-in certificate.
            if setting not in ("GPUYARD_ALLOWED_HOSTS", "GPUYARD_AGENT_REDIS_ADDRESS"):
                require_name(identity, name, setting)
        return identity

    def _redis_config(self, url: str) -> str:
        certificate = json.dumps(str(self.folder / "redis" / CERTIFICATE), ensure_ascii=False)
        lines = [
            "# Written by `gpuyard-server configure`, from REDIS_URL.",
            "bind 0.0.0.0",
            "port 0",
            f"tls-port {_port(url, 'REDIS_URL', usual=6379)}",
            f"tls-cert-file {certificate}",
            f"tls-key-file {certificate}",
            "tls-auth-clients no",
            f"requirepass {json.dumps(_password(url, 'REDIS_URL'), ensure_ascii=False)}",
            "# It carries only hints, so nothing is saved. Evicting would unbind Celery's queues.",
            'save ""',
            "maxmemory-policy noeviction",
        ]
        return "".join(f"{line}\n" for line in lines)

    def _postgres_files(self, url: str, identity: Identity) -> dict[str, str]:
        return {
            f"postgres/{CERTIFICATE}": identity.pem,
            "postgres/password": _password(url, "DATABASE_URL"),
            # The image's own file asks for no password on loopback, which is here the host's.
            "postgres/pg_hba.conf": "local all all trust\nhostssl all all all scram-sha-256\n",
        }

    def _prometheus_files(self, public: Identity, target: str, name: str, data: Path) -> dict[str, str]:
        job = {
            "job_name": "gpuyard",
            "scheme": "https",
            "tls_config": {"server_name": name} | ({"ca_file": "ca.pem"} if public.authority else {}),
            "authorization": {"credentials_file": str(data / "metrics/token")},
            "static_configs": [{"targets": [target]}],
        }
        config = {
            "global": {"scrape_interval": "30s", "evaluation_interval": "30s"},
            "rule_files": ["/etc/prometheus/gpuyard-*.yml"],
            "scrape_configs": [job],
        }
        header = "# Written by `gpuyard-server configure`.\n"
        return {"prometheus/prometheus.yml": header + yaml.safe_dump(config), "prometheus/ca.pem": public.authority_pem}

    def _write_grafana_settings(self, public_url: str) -> None:
        path = self.folder / "grafana.env"
        text = (
            path.read_text() if path.exists() else "# Grafana's settings. Its user `admin` starts with this password.\n"
        )
        kept = {name for name, value in read_settings(text, path).items() if value}
        made = {name: secrets.token_hex(16) for name in _GRAFANA_SECRETS if name not in kept}
        write_private(path, with_settings(text, made | {"GF_SERVER_DOMAIN": urlsplit(public_url).hostname or ""}))

    def _share(self, path: Path, content: str) -> None:
        path.parent.mkdir(exist_ok=True)
        os.chown(path.parent, -1, self.gid)
        path.parent.chmod(0o750)
        if content:
            write_private(path, content, owner=(os.geteuid(), self.gid))
            path.chmod(0o640)
        else:
            path.unlink(missing_ok=True)

    def _own_folder(self, path: Path, mode: int) -> None:
        path.mkdir(parents=True, exist_ok=True)
        # The service's user can put a link in the data folder, which root must not follow.
        descriptor = os.open(path.resolve() if path.parent.stat().st_uid == 0 else path, _FOLDER_ITSELF)
        try:
            os.fchown(descriptor, self.uid, self.gid)
            os.fchmod(descriptor, mode)
        finally:
            os.close(descriptor)


def _port(url: str, setting: str, usual: int | None = None) -> int:
    try:
        port = urlsplit(url).port or usual
    except ValueError:
        port = None
    if not port:
        raise InstallError(f"{setting} needs a port from 1 to 65535.")
    return port


def _password(url: str, setting: str) -> str:
    if not (password := unquote(urlsplit(url).password or "")):
        raise InstallError(f"{setting} needs a password, since `configure` sets up no server without one.")
    return password
