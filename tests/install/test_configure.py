import getpass
import shutil
import subprocess
import sys
from io import StringIO

import pytest
from cryptography import x509
from django.core.management import CommandError, call_command

from portal.install.env_file import read_settings, with_settings
from portal.tls.authority import Authority
from projects.models import ApiToken
from tests.support.stack import ROOT, clean_environment

NAME = "gpus.example.com"


class Site:
    def __init__(self, folder):
        self.etc, self.data, self.file = folder / "etc", folder / "var", folder / "etc/gpuyard.env"

    def configure(self, *arguments):
        where = [f"--folder={self.etc}", f"--user={getpass.getuser()}"] + [f"--data={self.data}"] * bool(arguments)
        call_command("configure", *arguments, *where, stdout=StringIO())
        return self

    def settings(self, name="gpuyard.env"):
        return read_settings((self.etc / name).read_text(), name)

    def files(self):
        return {path: path.read_bytes() for path in self.etc.rglob("*") if path.is_file()}

    def certificate(self, service):
        return x509.load_pem_x509_certificate((self.etc / service / "server-with-key.pem").read_bytes())

    def names(self, service):
        names = self.certificate(service).extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return {str(name.value) for name in names}

    def add_company_certificate(self, *names):
        identity = Authority.of(self.etc.parent / "company").issue(names)
        (self.etc / "company").mkdir(parents=True, exist_ok=True)
        for name, pem in {
            "certificate": identity.chain_pem,
            "key": identity.key_pem,
            "ca": identity.authority_pem,
        }.items():
            (self.etc / f"company/{name}.pem").write_text(pem)
        return identity


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_the_settings_pass_the_production_checks_as_the_shell_reads_them(site):
    site.configure(NAME, "--compose", "--gateway-domain=*.example-jobs.net", "--port=443")
    site.file.write_text(with_settings(site.file.read_text(), {"DATABASE_URL": f"postgresql:///x?host={site.data}"}))
    script = f'set -a; . {site.file}; echo "$GPUYARD_PUBLIC_URL"; {sys.executable} {ROOT}/manage.py check_safety'
    done = subprocess.run(["sh", "-c", script], env=clean_environment(), capture_output=True, text=True)
    assert done.stdout == f"https://{NAME}\nNo risk was found.\n", done.stderr
    assert site.names("portal") == {"127.0.0.1", "localhost", NAME, "*.example-jobs.net"}


def test_no_two_installs_share_a_secret_and_no_stranger_reads_one(tmp_path):
    def secrets(site):
        settings = site.settings() | site.settings("grafana.env")
        kept = {value for name, value in settings.items() if "KEY" in name or "PASSWORD" in name}
        return kept | {settings[name].partition("@")[0] for name in ("DATABASE_URL", "REDIS_URL")}

    one, other = (Site(tmp_path / name).configure(NAME, "--compose") for name in "ab")
    assert len(secrets(one) | secrets(other)) == 12
    assert {path.stat().st_mode & 0o777 for path in one.files()} == {0o600, 0o640}


def test_a_second_run_keeps_secrets_and_edits_and_renews_the_certificates(site):
    site.configure(NAME, "--compose")
    text = site.file.read_text() + '# Mine\nGPUYARD_CURRENCY=EUR\nGPUYARD_GATEWAY_HOST="jobs.example.net"\n'
    site.file.write_text(text)
    before = site.files()
    site.configure()
    changed = {path.name for path, content in site.files().items() if before[path] != content}
    assert changed == {"server-with-key.pem"}
    assert "jobs.example.net" in site.names("portal")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("GPUYARD_EMAIL_FROM=GPUyard <a@example.com>", "Line 1[0-9] of .* must read NAME='value'"),
        ('GPUYARD_CURRENCY="$HOME"', "must read"),
        ("GPUYARD_CURRENCY='EUR'\r", "Windows line ends"),
        ("GPUYARD_WEB_LISTEN='0.0.0.0'", "GPUYARD_WEB_LISTEN needs a port"),
        ("REDIS_URL='rediss://127.0.0.1'", "REDIS_URL needs a password"),
        ("GPUYARD_PUBLIC_URL=", "lacks GPUYARD_PUBLIC_URL"),
        ("GPUYARD_ALLOWED_HOSTS='a b'", "cannot stand in a certificate"),
    ],
)
def test_a_bad_edit_is_named_and_nothing_changes(site, line, message):
    site.configure(NAME)
    site.file.write_text(f"{site.file.read_text()}{line}\n")
    before = site.files()
    with pytest.raises(CommandError, match=message):
        site.configure()
    assert site.files() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give the name"),
        (["https://gpus.example.com"], "with no scheme or port"),
        ([NAME, "--port=18443"], "must differ"),
        ([NAME, "--gateway-domain=10.0.0.5"], "must be a domain"),
    ],
)
def test_a_bad_first_run_is_refused(site, arguments, message):
    with pytest.raises(CommandError, match=message):
        site.configure(*arguments)
    assert not site.file.exists()


def test_keys_are_never_replaced(site):
    site.configure(NAME)
    with pytest.raises(CommandError, match="its keys must stay"):
        site.configure("other.example.com")
    site.file.unlink()
    (site.data / "files").mkdir()
    with pytest.raises(CommandError, match="new keys could not read it"):
        site.configure(NAME)


def test_a_company_s_certificate_is_the_portal_s_and_must_have_its_name(site):
    site.add_company_certificate("other.example.com")
    with pytest.raises(CommandError, match=f"not for {NAME}"):
        site.configure(NAME)
    company = site.add_company_certificate(NAME)
    site.configure(NAME, "--compose")
    assert site.certificate("portal") == company.chain[0] != site.certificate("redis")
    assert {(site.etc / name / "ca.pem").read_text() for name in ("portal", "prometheus")} == {company.authority_pem}
    assert site.settings()["GPUYARD_GATEWAY_PORTAL_URL"] == f"https://{NAME}:8443"
    assert f"server_name: {NAME}" in (site.etc / "prometheus/prometheus.yml").read_text()


def test_a_company_s_key_is_closed_to_other_users(site):
    site.add_company_certificate(NAME)
    (site.etc / "company").chmod(0o755)
    site.configure(NAME)
    assert (site.etc / "company").stat().st_mode & 0o077 == 0


def test_a_second_machine_gets_the_first_one_s_authority_and_no_new_one(site, tmp_path):
    site.configure(NAME)
    second = Site(tmp_path / "second")
    shutil.copytree(site.etc, second.etc)
    second.file.write_text(with_settings(second.file.read_text(), {"GPUYARD_DATA_DIR": str(second.data)}))
    before = second.files()
    with pytest.raises(CommandError, match="lacks the authority that hosts and clients trust"):
        second.configure()
    assert second.files() == before
    shutil.copytree(site.data / "tls", second.data / "tls")
    assert second.configure().certificate("portal").issuer == site.certificate("portal").issuer

    shutil.rmtree(second.data / "tls")
    (second.etc / "portal/built-in-ca.pem").unlink()
    assert second.configure().certificate("portal").issuer != site.certificate("portal").issuer


def test_a_folder_of_other_files_is_not_taken_for_the_data(site):
    (site.data / "www").mkdir(parents=True)
    site.data.chmod(0o755)
    with pytest.raises(CommandError, match="holds www"):
        site.configure(NAME)
    assert site.data.stat().st_mode & 0o777 == 0o755


def test_a_portal_that_does_not_listen_on_loopback_is_reached_by_its_name(site):
    site.configure(NAME, "--compose")
    site.file.write_text(with_settings(site.file.read_text(), {"GPUYARD_WEB_LISTEN": "10.0.0.5:8443"}))
    assert site.configure().settings()["GPUYARD_GATEWAY_PORTAL_URL"] == f"https://{NAME}:8443"
    assert "127.0.0.1" not in (site.etc / "prometheus/prometheus.yml").read_text()


def test_the_metrics_token_is_narrow_and_is_replaced_only_when_it_has_stopped_working(cast, tmp_path):
    def issue():
        call_command("issue_metrics_token", tmp_path / "token", stdout=StringIO())
        return (tmp_path / "token").read_text()

    first = issue()
    assert issue() == first
    token = ApiToken.objects.get(name="prometheus")
    assert token.scopes == ["metrics"]
    ApiToken.objects.filter(pk=token.pk).update(revoked_at=token.created_at)
    assert issue() != first
