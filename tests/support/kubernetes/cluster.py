"""A real Kubernetes cluster of two nodes, in network namespaces of its own.

    with open_kubernetes() as cluster:
        cluster.kubectl("get", "nodes")

While it is open, the calling thread and all that it starts are on the cluster's switch, and reach the API server, the
nodes and the pods. It has no scheduler, DNS or kube-proxy, and stores a NetworkPolicy without enforcing it.
"""

import json
import platform
import secrets
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.cluster import SERVER_ADDRESS, open_switch
from tests.support.kubernetes.images import busybox_image, pause_image
from tests.support.kubernetes.node import GPUS, Node
from tests.support.kubernetes.programs import Daemons, ensure_programs
from tests.support.namespaces import ip, namespace
from tests.support.stack import PATIENCE_S, wait_until

API_URL = f"https://{SERVER_ADDRESS}:6443"
STORAGE_CLASS = "shared"  # Each of its volumes is the folder `shared`.
CLAIMS = 20
CONTROLLERS = (
    "garbage-collector-controller",
    "namespace-controller",
    "node-lifecycle-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "resourcequota-controller",
    "root-ca-certificate-publisher-controller",
    "serviceaccount-controller",
)


class Kubernetes:
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]

    def __init__(self, folder, switch, nodes, daemons, programs):
        self.folder, self.switch, self.nodes = folder, switch, {node.name: node for node in nodes}
        self.kubeconfig = folder / "admin.kubeconfig"
        self.shared = folder / "shared"  # Nodes and Docker test hosts all have it, under this path.
        self.images = set()
        self._daemons, self._programs, self._token = daemons, programs, secrets.token_hex(16)
        self._authority = folder / "certs/apiserver.crt"
        self._http = requests.Session()
        self._http.trust_env = False

    def request(self, method, path, body=None, *, token=None, **options):
        """As the cluster's administrator, unless there is a `token`. Returns the `requests` response."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token or self._token}", "Content-Type": kind}
        options |= {"json": body, "headers": headers, "verify": str(self._authority), "timeout": PATIENCE_S}
        return self._http.request(method, API_URL + path, **options)

    def api(self, method, path, body=None, **options):
        """`cluster.api("GET", "/api/v1/nodes")` returns the reply's JSON, and fails on an error status."""
        reply = self.request(method, path, body, **options)
        assert reply.ok, f"{method} {path} answered {reply.status_code}: {reply.text[:2000]}"
        return reply.json()

    def kubectl(self, *arguments, stdin=""):
        """Returns what it printed. `api` is far quicker."""
        command = [self._programs / "kubectl", "--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "cache"]
        done = subprocess.run([*command, *arguments], input=stdin, capture_output=True, text=True, timeout=PATIENCE_S)
        assert done.returncode == 0, f"kubectl {arguments} failed:\n{done.stderr}"
        return done.stdout

    def apply(self, *objects):
        self.kubectl("apply", "--server-side", "-f", "-", stdin="\n".join(map(json.dumps, objects)))

    def pods(self, selector=""):
        """Those of all namespaces that have the labels."""
        return self.api("GET", "/api/v1/pods", params={"labelSelector": selector})["items"]

    def token_of(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.api("POST", path, {"spec": {"expirationSeconds": 86_400}})["status"]["token"]

    def kubeconfig_of(self, namespace, account):
        """Writes one for a service account, and returns its path."""
        token = self.token_of(namespace, account)
        return self._write_kubeconfig(self.folder / f"{namespace}.{account}.kubeconfig", token)

    @contextmanager
    def api_server_down(self):
        """It is killed, and afterwards started again. Pods run on."""
        self._daemons.kill("api-server")
        try:
            yield
        finally:
            self._start_api_server()

    def restart_api_server(self):
        with self.api_server_down():
            pass

    def summary(self):
        events = self.kubectl("get", "events", "--all-namespaces", "--sort-by=.lastTimestamp").splitlines()
        return "\n".join([self.kubectl("get", "pods", "--all-namespaces", "--output=wide"), *events[-20:]])

    def start(self):
        self.shared.mkdir(mode=0o711)
        self._write_keys()
        self._daemons.start("etcd", self.switch, self._programs / "etcd", "--data-dir=etcd", "--unsafe-no-fsync")
        for node in self.nodes.values():
            node.plug_into(self.switch)
            others = [other for other in self.nodes.values() if other is not node]
            ip(node.namespace, *(f"route add {other.pod_network} via {other.address}" for other in others))
            node.start(self._daemons, self._programs, self.kubeconfig)
        self._start_api_server()
        self._start_controllers()
        self._offer_storage()
        self._wait(
            lambda: all((node.folder / "containerd.sock").exists() for node in self.nodes.values()), "containerd"
        )
        pause_image(self)
        busybox_image(self)
        for node in self.nodes.values():
            node.start_kubelet()
        for name in self.nodes:
            self._wait(lambda name=name: self._is_ready(name), f"{name} to be ready")
            gpus = {"nvidia.com/gpu": str(GPUS)}
            self.api("PATCH", f"/api/v1/nodes/{name}/status", {"status": {"capacity": gpus, "allocatable": gpus}})
        self._wait(lambda: self.request("GET", "/api/v1/namespaces/default/serviceaccounts/default").ok, "controllers")

    def _write_keys(self):
        form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        (self.folder / "accounts.key").write_bytes(ec.generate_private_key(ec.SECP256R1()).private_bytes(*form))
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self._write_kubeconfig(self.kubeconfig, self._token)

    def _write_kubeconfig(self, path, token):
        config = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
        for part, fields in {
            "cluster": {"server": API_URL, "certificate-authority": str(self._authority)},
            "user": {"token": token},
            "context": {"cluster": "test", "user": "test"},
        }.items():
            config[f"{part}s"] = [{"name": "test", part: fields}]
        path.write_text(json.dumps(config))
        return path

    def _start_api_server(self):
        self._start(
            "api-server",
            "kube-apiserver",
            advertise_address=SERVER_ADDRESS,
            allow_privileged="true",  # As in most clusters, so that only a namespace's own level refuses such a pod.
            authorization_mode="RBAC",
            cert_dir="certs",
            enable_admission_plugins="OwnerReferencesPermissionEnforcement",
            endpoint_reconciler_type="none",
            etcd_servers="http://127.0.0.1:2379",
            kubelet_preferred_address_types="InternalIP",
            service_account_issuer="https://cluster.test",
            service_account_key_file="accounts.key",
            service_account_signing_key_file="accounts.key",
            service_cluster_ip_range="10.82.0.0/16",
            token_auth_file="tokens.csv",
        )
        self._wait(lambda: self.request("GET", "/readyz").ok, "the API server")

    def _start_controllers(self):
        self._start(
            "controllers",
            "kube-controller-manager",
            controllers=",".join(CONTROLLERS),
            kubeconfig=self.kubeconfig,
            kube_api_qps=200,
            kube_api_burst=400,
            leader_elect="false",
            node_monitor_grace_period="10m",  # A busy machine must not cost a node.
            pvclaimbinder_sync_period="1s",
            root_ca_file=self._authority,
            secure_port=0,
        )

    def _offer_storage(self):
        for number in range(CLAIMS):
            spec = {"storageClassName": STORAGE_CLASS, "hostPath": {"path": str(self.shared)}}
            spec |= {"accessModes": ["ReadWriteMany"], "capacity": {"storage": "1Pi"}}
            self.api("POST", "/api/v1/persistentvolumes", {"metadata": {"name": f"shared-{number}"}, "spec": spec})

    def _start(self, name, program, **flags):
        words = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        self._daemons.start(name, self.switch, self._programs / program, *words)

    def _is_ready(self, name):
        node = self.request("GET", f"/api/v1/nodes/{name}").json()
        conditions = node["status"].get("conditions", []) if node["kind"] == "Node" else []
        ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
        return ready and not node["spec"].get("taints")

    def _wait(self, condition, what):
        def holds():
            self._daemons.check()
            with suppress(OSError):  # Until the API server has written its certificate, and listens.
                return condition()

        wait_until(holds, lambda: f"{what}:\n{self._daemons.logs()}")


@contextmanager
def open_kubernetes(nodes=2):
    programs = ensure_programs()
    with ExitStack() as held:
        folder = Path(tempfile.mkdtemp(prefix="gy-kube-", dir="/tmp"))  # Socket paths must be short.
        held.callback(subprocess.run, ["rm", "-rf", "--one-file-system", folder], check=True)
        folder.chmod(0o711)
        members = [Node(number, held.enter_context(namespace()), folder) for number in range(1, nodes + 1)]
        switch = held.enter_context(open_switch())
        daemons = Daemons(folder)
        held.callback(daemons.close)
        for node in members:
            held.callback(node.close)
        cluster = Kubernetes(folder, switch, members, daemons, programs)
        held.callback(cluster._http.close)
        cluster.start()
        yield cluster
