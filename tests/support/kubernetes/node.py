"""A kubelet and its containerd, in network, mount and process namespaces of their own.

When the first process ends, the kernel ends every pod and drops every mount. Only control groups are left to remove.
"""

import json
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.kubernetes.programs import CNI_FOLDER
from tests.support.namespaces import ip

PAUSE_IMAGE = "gpuyard.test/pause:1"
GPUS = 4
LABELS = {
    "nvidia.com/gpu.present": "true",
    "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3",
    "nvidia.com/gpu.memory": "81559",
    "nvidia.com/gpu.count": str(GPUS),
    "nvidia.com/gpu.replicas": "1",
    "nvidia.com/gpu.family": "hopper",
    "nvidia.com/gpu.compute.major": "9",
    "nvidia.com/gpu.compute.minor": "0",
    "nvidia.com/cuda.driver-version.full": "570.133.20",
    "nvidia.com/mig.strategy": "none",
    "topology.kubernetes.io/zone": "zone-a",
}
# A kubelet insists on these, which hold for the whole machine. It is shown copies, and may change none.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
FIRST_PROCESS = """\
set -e
cd {folder}
for fixed_path in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs $fixed_path; done
mount --make-rshared /
for copy in $(cd kernel && find . -type f); do mount --bind kernel/$copy /proc/sys/$copy; done
echo 1 >/proc/sys/net/ipv4/ip_forward
containerd --config containerd.toml --log-level warn &
until [ -e go ]; do sleep 0.1; done
{kubelet} --config kubelet.json --kubeconfig {kubeconfig} --root-dir {folder}/kubelet --cert-dir {folder}/certs \\
    --hostname-override {name} --node-ip {address} --node-labels {labels}
"""
CONTAINERD = """\
version = 2
root = "{folder}/store"
state = "{folder}/state"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
grpc.address = "{folder}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
cni.bin_dir = "{plugins}"
cni.conf_dir = "{folder}/cni"
"""


class Node:
    def __init__(self, number, namespace, folder):
        self.name, self.address, self.pod_network = f"node-{number}", f"10.80.0.{100 + number}", f"10.81.{number}.0/24"
        self.namespace, self.folder = namespace, folder / self.name
        self._process = None

    def plug_into(self, switch):
        ip(
            switch,
            f"link add {self.name} type veth peer name eth0 netns {self.namespace}",
            f"link set {self.name} master switch up",
            f"route add {self.pod_network} via {self.address}",
        )
        ip(self.namespace, f"address add {self.address}/24 dev eth0", "link set eth0 up", "route add default dev eth0")

    def start(self, daemons, programs, kubeconfig):
        """Starts containerd. The kubelet waits for `start_kubelet`."""
        labels = ",".join(f"{name}={value}" for name, value in LABELS.items())
        script = FIRST_PROCESS.format(kubelet=programs / "kubelet", kubeconfig=kubeconfig, labels=labels, **vars(self))
        files = {f"kernel/{name}": f"{value}\n" for name, value in KERNEL_SETTINGS.items()} | {
            "containerd.toml": CONTAINERD.format(folder=self.folder, pause=PAUSE_IMAGE, plugins=CNI_FOLDER),
            "cni/pods.conflist": json.dumps(self._network_settings()),
            "kubelet.json": json.dumps(self._kubelet_settings()),
        }
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        apart = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self._process = daemons.start(self.name, self.namespace, *apart, "sh", "-c", script)

    def start_kubelet(self):
        (self.folder / "go").touch()

    def ctr(self, *arguments, **options):
        command = ["ctr", "--address", self.folder / "containerd.sock", "--namespace", "k8s.io", *arguments]
        done = subprocess.run(command, capture_output=True, **options)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def close(self):
        if self._process and self._process.poll() is None:
            for first in psutil.Process(self._process.pid).children() or [self._process]:
                first.kill()
            self._process.wait()  # By now, every process of the namespace is gone.
        for container in self.folder.glob("state/io.containerd.runtime.v2.task/k8s.io/*"):
            for version in ("", "*/"):
                for group in Path("/sys/fs/cgroup").glob(f"{version}k8s.io/{container.name}"):
                    with suppress(FileNotFoundError):  # Some hierarchies have two names.
                        group.rmdir()

    def _network_settings(self):
        addresses = {"type": "host-local", "subnet": self.pod_network}
        bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "ipam": addresses}
        return {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}

    def _kubelet_settings(self):
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{self.folder}/containerd.sock",
            "podLogsDir": str(self.folder / "pod-logs"),
            "volumePluginDir": str(self.folder / "volume-plugins"),
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "protectKernelDefaults": True,
            "makeIPTablesUtilChains": False,
            "resolvConf": "",
            # Otherwise a kubelet would remove the control groups of other kubelets' pods, as orphans.
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            # The machine's disk and memory are shared, and how full they are must not decide a test.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        }
