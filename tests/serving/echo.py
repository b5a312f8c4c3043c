"""A replica for tests. It says who it is, and takes as many seconds to finish as its path says.

It dies on SIGTERM, so a request survives an update only if the replica was drained first.
"""

import json
import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"revision": int(os.environ["GPUYARD_REVISION"]), "pid": os.getpid()}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        time.sleep(0 if self.path == "/health" else float(self.path.strip("/")))
        self.wfile.write(body)

    def log_request(self, *details):
        pass


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", int(os.environ["GPUYARD_PORT"])), Handler).serve_forever()
