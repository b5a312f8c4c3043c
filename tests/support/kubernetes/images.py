"""The images of Docker's tests, for the nodes of a `Kubernetes`. Each function returns the image's name."""

import fcntl
import hashlib
import io
import json
import shutil
import tarfile

from tests.support import frameworks_image as frameworks
from tests.support import images
from tests.support.kubernetes.node import PAUSE_IMAGE

BUSYBOX = "gpuyard.test/busybox:1"
ENVIRONMENT = ["PATH=/usr/local/bin:/usr/bin:/bin"]


def busybox_image(cluster, name=BUSYBOX, without=(), **config):
    """`without` names commands to omit, and `config` holds fields of an image, such as `Entrypoint=[...]`."""
    if name not in cluster.images:
        _load(cluster, name, [images.busybox_archive(without)], config)
    return name


def pause_image(cluster):
    # One process, as the real one is. A shell's child would be stopped with the job, and the whole pod with it.
    return busybox_image(cluster, PAUSE_IMAGE, Entrypoint=["sleep", "1000d"])


def pytorch_image(cluster, name="gpuyard.test/pytorch:1"):
    """Debian 12 with `python`, pip, NumPy and PyTorch."""
    return _link(cluster, name, [cached_pytorch_folder()])


def frameworks_image(cluster):
    """Debian 12 with PyTorch, DeepSpeed, Ray, TensorFlow and Open MPI."""
    store = frameworks.cached_store()
    layers = sorted(store.glob("image/overlay2/layerdb/sha256/*"), key=lambda layer: (layer / "parent").exists())
    assert len(layers) == 2, f"{store} should hold a base layer and one more, as overlay2 stores them."
    folders = [store / "overlay2" / (layer / "cache-id").read_text() / "diff" for layer in layers]
    return _link(cluster, frameworks.IMAGE, folders)


def cached_pytorch_folder():
    archive = images._pytorch_archive()
    folder, draft = archive.with_suffix(".unpacked"), archive.with_suffix(".unpacking")
    with (archive.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft.mkdir(exist_ok=True)
            images.run("tar", "-C", draft, "-xf", archive)
            draft.rename(folder)
    return folder


def _link(cluster, name, folders):
    """Unpacking gigabytes takes a node a minute. It gets tiny layers, which then become links to `folders`."""
    if name not in cluster.images:
        marks = {hashlib.sha256(f"{name} {folder}".encode()).hexdigest(): folder for folder in folders}
        _load(cluster, name, [_tar({mark: b""}) for mark in marks], {"Env": [*ENVIRONMENT, "LANG=C.UTF-8"]})
        for node in cluster.nodes.values():
            for mark, folder in marks.items():
                (unpacked,) = node.folder.glob(f"store/io.containerd.snapshotter.v1.overlayfs/snapshots/*/fs/{mark}")
                shutil.rmtree(unpacked.parent)
                unpacked.parent.symlink_to(folder)
    return name


def _load(cluster, name, layers, config):
    files = {f"{number}.tar": layer for number, layer in enumerate(layers)}
    digests = [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]
    image = {"architecture": cluster.architecture, "os": "linux", "config": {"Env": ENVIRONMENT} | config}
    image["rootfs"] = {"type": "layers", "diff_ids": digests}
    manifest = [{"Config": "image.json", "RepoTags": [name], "Layers": list(files)}]
    archive = _tar(files | {"image.json": json.dumps(image).encode(), "manifest.json": json.dumps(manifest).encode()})
    for node in cluster.nodes.values():
        node.ctr("images", "import", "-", input=archive)
    cluster.images.add(name)


def _tar(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
