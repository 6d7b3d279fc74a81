"""A Hugging Face hub on loopback that serves one file, for use as HF_ENDPOINT."""

import hashlib
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockHub(ThreadingHTTPServer):
    """Serves `content` at commit `revision`. A response stalls halfway until `resume` is set."""

    def __init__(self, content, revision):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.content = content
        self.sha256 = hashlib.sha256(content).hexdigest()
        self.revision = revision
        self.download_count = 0
        self.resume = threading.Event()
        self.resume.set()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *exception_info):
        self.resume.set()
        self.shutdown()
        super().__exit__(*exception_info)


class _RequestHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._send_headers()

    def do_GET(self):
        if not self._send_headers():
            return
        self.server.download_count += 1
        midpoint = len(self.server.content) // 2
        with suppress(ConnectionError):  # the client may cancel
            self.wfile.write(self.server.content[:midpoint])
            self.server.resume.wait()
            self.wfile.write(self.server.content[midpoint:])

    def _send_headers(self):
        revisions = (self.server.revision, "main")
        if not self.path.endswith(tuple(f"/resolve/{x}/model.safetensors" for x in revisions)):
            self.send_error(404)
            return False
        self.send_response(200)
        self.send_header("X-Repo-Commit", self.server.revision)
        self.send_header("ETag", f'"{self.server.sha256}"')
        self.send_header("Content-Length", str(len(self.server.content)))
        self.end_headers()
        return True

    def log_message(self, *arguments):
        pass
