import socket
import ssl

import psycopg
import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID
from django.core.management import CommandError, call_command

from agents.protocol import Inventory
from portal.local import banner
from portal.local import certificates as module
from portal.local.address import Address
from portal.local.certificates import Certificates
from portal.local.child import stop_together
from portal.local.data_folder import DataFolder, TlsChoice
from portal.local.errors import StackError
from portal.local.handover import BootstrapReply
from portal.local.ports import free_port
from portal.local.programs import ensure_programs
from portal.local.servers import Postgres, ServerTls
from portal.tls.authority import FILE, Authority
from portal.tls.company import read_identity
from portal.tls.identity import as_pem, key_as_pem
from projects.authority import fingerprint
from scheduler.inventory.services import join_command
from tests.encryption.company import Company, certify
from tests.support.stack import wait_until


@pytest.fixture
def company(tmp_path):
    return Company(tmp_path / "company")


@pytest.fixture
def said():
    return []


@pytest.fixture
def plan(tmp_path, said, monkeypatch):
    monkeypatch.setattr(module, "LOOK_EVERY_S", 0)

    def plan(company=None, listen="127.0.0.1", **given):
        choice = TlsChoice(certificate=company.certificate, key=company.key, ca=company.ca) if company else TlsChoice()
        given = {f"GPUYARD_{name.upper()}": value for name, value in given.items()}
        return Certificates(tmp_path / "tls", choice, Address.resolve(listen, 8000), given, said.append)

    return plan


def test_the_built_in_certificate_has_every_name_that_the_settings_use(plan, tmp_path):
    made = plan(
        listen="192.0.2.7",
        public_url="https://gpus.example.com:8000",
        gateway_domain="*.example-jobs.net",
        allowed_hosts="Other.example.com, .lab.example.com,[2001:db8::1]",
    )
    wanted = ["192.0.2.7", "gpus.example.com", "job-3.example-jobs.net", "other.example.com", "a.lab.example.com"]
    assert all(map(made.public.covers, [*wanted, "2001:db8::1", "127.0.0.1", "job-3.jobs.localhost"]))
    assert not any(map(made.public.covers, ["example.com", "a.b.example-jobs.net", "192.0.2.8"]))
    assert (made.public.objection(), made.address.url) == ("", "https://192.0.2.7:8000")
    assert plan().public.authority == made.public.authority
    keys = [path for path in (tmp_path / "tls").iterdir() if "PRIVATE" in path.read_text()]
    assert [path.stat().st_mode & 0o777 for path in keys] == [0o600, 0o600]


def test_certificates_are_renewed_a_month_before_they_expire(plan, clock):
    made, handed = plan(), []
    first = made.public
    clock.advance(59 * 86_400)
    made.renew(lambda: handed.append(made.public))
    assert handed == []
    clock.advance(2 * 86_400)
    made.renew(lambda: handed.append(made.public))
    assert [(it.expires_at - first.expires_at).days for it in handed] == [61]
    assert (made.server_file.read_text(), made.inner.expires_at) == (handed[0].pem, handed[0].expires_at)
    assert handed[0].authority == first.authority


def test_a_damaged_authority_is_never_replaced_unasked(plan, tmp_path):
    plan()
    (tmp_path / "tls" / FILE).write_text("")
    with pytest.raises(StackError, match="Restore it from a backup"):
        plan()


def rewrite(path, text):
    path.write_text(text)


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (lambda it: rewrite(it.key, key_as_pem(it.root[1])), "does not belong to the certificate"),
        (lambda it: it.key.unlink(), "server.key: No such file"),
        (lambda it: rewrite(it.key, "text"), "holds no private key"),
        (
            lambda it: it.key.write_bytes(
                it.root[1].private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(b"x"))
            ),
            "has a passphrase",
        ),
        (lambda it: rewrite(it.certificate, ""), "holds no certificate"),
        (lambda it: it.issue("localhost", days=(-9, -2)), "expired on"),
        (lambda it: it.issue("localhost", days=(2, 9)), "is not valid before"),
        (lambda it: rewrite(it.certificate, as_pem(it.issue("localhost"))), "chain ends at CN=Example servers"),
        (lambda it: rewrite(it.ca, as_pem(certify("Example root", is_authority=True)[0])), "does not lead to a root"),
        (lambda it: setattr(it, "ca", None), "give a private root as --tls-ca"),
        (lambda it: it.issue(), "no subject alternative name"),
        (lambda it: it.issue("localhost", use=ExtendedKeyUsageOID.CLIENT_AUTH), "certificate purpose"),
        (lambda it: it.issue("192.0.2.9"), "is for 192.0.2.9, and none of these leads to 127.0.0.1"),
    ],
)
def test_a_company_s_unusable_certificate_is_refused_with_its_cause(plan, company, spoil, told):
    company.issue("localhost")
    assert plan(company).address.url == "https://localhost:8000"
    spoil(company)
    with pytest.raises(StackError, match=told):
        plan(company)


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ({"public_url": "https://gpus.example.com"}, r"not for gpus.example.com \(GPUYARD_PUBLIC_URL\)"),
        ({"gateway_domain": "example-jobs.net"}, r"not for \*.example-jobs.net"),
        ({"public_url": "http://localhost:8000"}, "begins with http://, and TLS is on"),
    ],
)
def test_settings_must_match_a_company_s_certificate(plan, company, given, told):
    company.issue("localhost")
    with pytest.raises(StackError, match=told):
        plan(company, **given)


def test_the_form_and_order_of_a_company_s_files_do_not_matter(company):
    own, (intermediate, _), (root, _) = company.issue("localhost"), company.intermediate, company.root
    usual = read_identity(company.certificate, company.key, company.ca)
    assert (usual.chain, usual.authority) == ((own, intermediate), root)

    together = f"A note\n{as_pem(root)}{as_pem(intermediate)}{usual.key_pem}{as_pem(own)}"
    company.certificate.write_bytes(together.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_identity(company.certificate, company.certificate, company.ca) == usual

    company.certificate.write_bytes(own.public_bytes(Encoding.DER))
    company.key.write_bytes(usual.key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption()))
    company.ca.write_text(as_pem(certify("Another root", is_authority=True)[0]) + as_pem(intermediate) + as_pem(root))
    assert read_identity(company.certificate, company.key, company.ca) == usual


def test_a_bad_replacement_leaves_the_old_certificate_in_use_and_is_told_once(plan, company, said):
    company.issue("localhost", days=(-1, 5))
    made, handed = plan(company), []
    before = made.server_file.read_text()
    company.issue("other.example.com")
    for _ in range(2):
        made.renew(lambda: handed.append(1))
    assert (made.server_file.read_text(), handed) == (before, [])
    assert ["not for localhost" in said[0], "expires on" in said[1], len(said)] == [True, True, 2]


def test_the_command_to_add_a_host_pins_the_authority_and_no_key_is_published(settings, company, client):
    assert client.get("/ca.pem").status_code == 404
    assert "--ca" not in join_command("https://gpus.example.com/", "gye_1")
    company.ca.write_text(as_pem(company.intermediate[0]) + key_as_pem(company.root[1]) + as_pem(company.root[0]))
    settings.GPUYARD_CA_FILE = str(company.ca)
    assert f"--ca-fingerprint {fingerprint(company.root[0])} " in join_command("https://gpus.example.com/", "gye_1")
    assert "--ca" not in join_command("http://gpus.example.com/", "gye_1")
    assert client.get("/ca.pem").text == as_pem(company.intermediate[0]) + as_pem(company.root[0])


def test_a_server_of_one_s_own_gets_a_certificate(settings, tmp_path):
    settings.DATA_DIR, out = tmp_path, tmp_path / "out"
    call_command("issue_certificate", "db.example.com", "10.0.0.5", out=out)
    identity = read_identity(out / "server.pem", out / "server.key", out / "ca.pem")
    assert identity.names == ["db.example.com", "10.0.0.5"]
    assert identity.authority == Authority.of(tmp_path / "tls").certificate
    with pytest.raises(CommandError, match="with no port"):
        call_command("issue_certificate", "db.example.com:5432", out=out)


def test_postgresql_takes_a_new_certificate_while_it_runs(plan, tmp_path):
    made = plan()
    tls = ServerTls(made.inner.pem, str(made.inner_ca_file))
    server = Postgres(tmp_path / "post gres", free_port(), "password", durable=False, tls=tls)
    child = server.prepare(ensure_programs(), tmp_path / "log")
    child.start()
    try:
        child.wait_until(server.answers)
        renewed = Authority.of(made.folder).issue(["127.0.0.1"])
        with psycopg.connect(server.url) as earlier:
            server.show(renewed.pem, child)
            wait_until(lambda: shown_by_postgres(server.port) == renewed.chain[0], "the new certificate")
            assert earlier.execute("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").fetchone() == (True,)
    finally:
        stop_together([child])


def shown_by_postgres(port):
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["postgresql"])
    with context.wrap_socket(socket.create_connection(("127.0.0.1", port))) as secured:
        return x509.load_der_x509_certificate(secured.getpeercert(binary_form=True))


def test_the_banner_says_what_listening_without_tls_exposes(plan, tmp_path):
    def banner_of(address, certificates=None):
        reply = BootstrapReply(username="admin", password="x", token="x", nodes=[])
        host = Inventory(runtime="docker", cpu_milli=1000, memory_mib=1024)
        return banner.compose(
            address, DataFolder(tmp_path), reply, host=host, simulated_nodes=0, gateway="", certificates=certificates
        )

    everywhere = plan(listen="0.0.0.0")
    assert everywhere.address.url == "https://127.0.0.1:8000"
    assert everywhere.public.covers(everywhere.address.public_name)
    secured = banner_of(everywhere.address, everywhere)
    assert ("WARNING" in secured, fingerprint(everywhere.public.authority) in secured) == (False, True)
    assert "WARNING" not in banner_of(Address.resolve("127.0.0.1", 8000))
    exposed = banner_of(Address.resolve("0.0.0.0", 8000))
    assert all(word in exposed for word in ("WARNING", "passwords", "secrets", "--tls"))
