"""A private image registry on the loopback of a `DockerHost`, which gives one busybox image to one login."""

import base64
import ctypes
import gzip
import hashlib
import io
import json
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.images import busybox_archive

LOGIN = {"username": "robot", "password": "open: sesame"}
_TYPES = "application/vnd.docker."


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _describe(kind, data):
    return {"mediaType": _TYPES + kind, "size": len(data), "digest": _digest(data)}


class Registry:
    def __init__(self, host, mark="", hollow=False):
        """`mark` makes its image differ from others. A `hollow` one names that image to anybody, and has no layer."""
        with tarfile.open(fileobj=(archive := io.BytesIO(busybox_archive())), mode="a") as tar:
            tar.addfile(tarfile.TarInfo(f"mark-{mark}"))
        layer = archive.getvalue()
        packed = gzip.compress(layer, 1)
        facts = {
            "os": "linux",
            "architecture": host.api.version()["Arch"],
            "config": {"Env": ["PATH=/bin"]},
        }
        config = json.dumps(facts | {"rootfs": {"type": "layers", "diff_ids": [_digest(layer)]}}).encode()
        manifest = {"schemaVersion": 2, "mediaType": f"{_TYPES}distribution.manifest.v2+json"}
        manifest["config"] = _describe("container.image.v1+json", config)
        manifest["layers"] = [_describe("image.rootfs.diff.tar.gzip", packed)]
        listing = json.dumps(manifest).encode()
        files = {_digest(data): data for data in (listing, config, packed)} | {"1": listing, "": b"{}"}
        self.image_id, self.digest = _digest(config), _digest(listing)
        if hollow:
            files[_digest(packed)] = gzip.compress(b"")
        authorization = "Basic " + base64.b64encode("{username}:{password}".format(**LOGIN).encode()).decode()
        self.flowing = flowing = threading.Event()  # The layer waits for this.

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                allowed = hollow or self.headers.get("Authorization") == authorization
                refusal = b'{"errors": [{"code": "UNAUTHORIZED", "message": "authentication required"}]}'
                data = files[self.path.rpartition("/")[2]] if allowed else refusal
                if data is packed:
                    flowing.wait()
                self.send_response(200 if allowed else 401)
                self.send_header("WWW-Authenticate", 'Basic realm="test"')
                self.send_header("Docker-Distribution-API-Version", "registry/2.0")
                self.send_header("Content-Type", manifest["mediaType"] if data is listing else "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data if self.command == "GET" else b"")

            do_HEAD = do_GET

            def handle(self):
                # The engine tries TLS first, and turns to plain HTTP when that is closed on it.
                if self.rfile.peek(1)[:1] != b"\x16":
                    super().handle()

            def log_message(self, *_):
                pass

        def listen():
            with open(f"/run/netns/{host.namespace}") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return ThreadingHTTPServer(("127.0.0.1", 0), Handler)

        with ThreadPoolExecutor(1) as thread:  # Only this thread enters the namespace, and its socket stays there.
            self._server = thread.submit(listen).result()
        self.image = f"127.0.0.1:{self._server.server_port}/team/private:1"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.flowing.set()
        self._server.shutdown()
        self._server.server_close()
