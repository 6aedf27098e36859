"""An HTTP server on loopback that records what it is sent, and answers as a test tells it to."""

import gzip
import ssl
import threading
import time
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Call:
    path: str
    headers: Message
    raw: bytes
    at: float
    status: int = 0

    @property
    def body(self):
        return gzip.decompress(self.raw) if self.headers["Content-Encoding"] == "gzip" else self.raw


class Receiver(ThreadingHTTPServer):
    """`answer` takes a `Call`, and returns a status, or (status, headers, body), or None to hang up."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port=0, certificate=None):
        super().__init__(("127.0.0.1", port), Handler)
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate)
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        self.calls = []
        self.answer = lambda call: 200
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, client_address):
        """A client that gave up is part of many tests."""

    def __exit__(self, *exception):
        self.answer = lambda call: None
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        call = Call(
            self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0)), time.time()
        )
        answer = self.server.answer(call)
        if answer is None:
            self.close_connection = True
            return
        call.status, headers, body = (answer, {}, b"") if isinstance(answer, int) else answer
        self.server.calls.append(call)
        self.send_response(call.status)
        for name, value in ({"Content-Length": str(len(body))} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_POST

    def log_message(self, *arguments):
        pass
