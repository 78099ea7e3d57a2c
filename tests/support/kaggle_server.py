"""A loopback server with Kaggle's download protocol: a POST that redirects to a file served with range support."""

import base64
import hashlib
import io
import json
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread


class KaggleServer(ThreadingHTTPServer):
    """Serves the bytes `content` under any file name, and records the requests.

    Attributes:
        api_faults: Injected faults, one per POST: an HTTP status or "stall".
        body_faults: Injected faults, one per GET: "disconnect" or "stall", with the number of bytes sent before it.
        checksum_content: If set, the checksum header is that of these bytes instead of the body's.
        range_starts: The offset of each GET's response.
    """

    def __init__(self, content):
        super().__init__(("127.0.0.1", 0), KaggleHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/download"
        self.content = content
        self.is_zipped = False
        self.supports_ranges = True
        self.checksum_content = None
        self.api_faults = []
        self.body_faults = []
        self.api_requests = []
        self.authorizations = []
        self.range_starts = []
        self.has_stalled = Event()
        self.is_closing = Event()

    def handle_error(self, request, client_address):
        pass  # clients close the connection in the middle of a body


class KaggleHandler(BaseHTTPRequestHandler):
    """Answers the API request (POST) and the file request (GET) of a KaggleServer."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.api_requests.append(request)
        self.server.authorizations.append(self.headers["Authorization"])
        fault = self.server.api_faults.pop(0) if self.server.api_faults else None
        if fault == "stall":
            self.server.is_closing.wait()
        elif fault:
            self.send_error(fault)
        else:
            suffix = ".zip" if self.server.is_zipped else ""
            self.send_response(302)
            self.send_header("Location", f"/{request['fileName']}{suffix}?signature=secret")
            self.send_header("Content-Length", "0")
            self.end_headers()

    def do_GET(self):
        server = self.server
        body = server.content
        if server.is_zipped:
            file_name = self.path.removeprefix("/").partition(".zip")[0]
            buffer = io.BytesIO()
            with zipfile.ZipFile(buffer, "w") as archive:
                archive.writestr(zipfile.ZipInfo(file_name), body)
            body = buffer.getvalue()
        checksum = base64.b64encode(hashlib.md5(server.checksum_content or body).digest()).decode()
        range_header = self.headers.get("Range", "bytes=0-")
        start = int(range_header.removeprefix("bytes=").removesuffix("-")) if server.supports_ranges else 0
        server.range_starts.append(start)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.send_header("x-goog-hash", f"crc32c=AAAAAA==,md5={checksum}")
        self.end_headers()
        fault, byte_count = server.body_faults.pop(0) if server.body_faults else (None, len(body))
        self.wfile.write(body[start : start + byte_count])
        if fault == "stall":
            server.has_stalled.set()
            server.is_closing.wait()

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_kaggle(content):
    """Yield a KaggleServer that serves `content` from a background thread."""
    with KaggleServer(content) as server:
        Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield server
        finally:
            server.is_closing.set()
            server.shutdown()
