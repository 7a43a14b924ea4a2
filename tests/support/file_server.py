"""An HTTP server on loopback that serves files by ranges, answers as the hub does, and fails on request."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FileServer(ThreadingHTTPServer):
    """`cuts` are how many bytes each next answer sends before it hangs up, or with `stall` falls silent."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests, self.cuts = {}, [], []
        self.honours_ranges, self.stall, self.sent = True, False, 0
        self.stalled, self.closing = threading.Event(), threading.Event()

    def publish(self, repository, files, revision=None):
        """Returns each file's path on the server."""
        commit = revision or "c" * 40
        paths = {name: f"/datasets/{repository}/resolve/{commit}/{name}" for name in files}
        self.files |= {paths[name]: content for name, content in files.items()}
        siblings = [
            {
                "rfilename": name,
                "size": len(content),
                "lfs": {
                    "size": len(content),
                    "sha256": hashlib.sha256(content).hexdigest(),
                    "pointerSize": 9,
                },
            }
            for name, content in files.items()
        ]
        listing = {"id": repository, "sha": commit, "siblings": siblings}
        self.files[f"/api/datasets/{repository}" + f"/revision/{revision}" * bool(revision)] = json.dumps(
            listing
        ).encode()
        return paths


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        server.requests.append((path, self.headers.get("Range")))
        if (content := server.files.get(path)) is None:
            return self.send_error(404)
        version = f'"{hashlib.sha256(content).hexdigest()}"'
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        resumes = asked and server.honours_ranges and self.headers.get("If-Range", version) == version
        body = content[int(asked[1]) :] if resumes else content
        if resumes and not body:
            return self.send_error(416)
        self.send_response(206 if resumes else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header(
            "Content-Type", "text/html" if body.startswith(b"<html") else "application/octet-stream"
        )
        self.send_header("ETag", version)
        self.end_headers()
        if path.startswith("/api/"):
            return self.wfile.write(body)
        cut = server.cuts.pop(0) if server.cuts else None
        server.sent += len(body[:cut])
        self.wfile.write(body[:cut])
        if cut is not None and server.stall:
            server.stalled.set()
            server.closing.wait(60)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with FileServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
