"""A way to Core that a test can cut, so that the shared stack need not be stopped."""

import socket
import socketserver
import threading
from contextlib import suppress


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.open, self.sockets = port, True, []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def finish_request(self, near, _):
        self.sockets.append(near)
        if self.open:
            with socket.create_connection(("127.0.0.1", self.port)) as far:
                threading.Thread(target=_copy, args=[far, near], daemon=True).start()
                _copy(near, far)

    def cut(self):
        self.open = False
        for each in self.sockets:
            _hang_up(each)

    def mend(self):
        self.open = True

    def __exit__(self, *exception):
        self.shutdown()
        self.cut()
        self.server_close()


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    _hang_up(sink)


def _hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
