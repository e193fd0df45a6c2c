"""A proxy before an S3 server on loopback. It makes the server far away or unreliable, and logs the requests."""

import random
import re
import socket
import socketserver
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (\S+) HTTP/1\.1\r\n")
_REFUSAL = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


@dataclass
class Request:
    method: str
    path: str
    range: str
    start: float
    end: float = 0.0
    bytes: int = 0

    @property
    def is_for_voxels(self):
        return self.method == "GET" and "/c." in self.path


def rounds(requests):
    """The most requests that each began after the one before had ended."""
    count, end = 0, 0.0
    for request in sorted(requests, key=lambda request: request.end):
        if request.start >= end:
            count, end = count + 1, request.end
    return count


class Proxy:
    """Until `set` says otherwise, it passes everything on at once."""

    def __init__(self, server_port):
        self._server_port = server_port
        self._requests = []
        self._random = random.Random(0)
        self.set()
        proxy = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                proxy._serve(self.request)

        class Server(socketserver.ThreadingTCPServer):
            daemon_threads, request_queue_size = True, 1024

        self._server = Server(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def port(self):
        return self._server.server_address[1]

    def set(self, delay_s=0.0, bytes_per_s=1e12, refused_share=0.0, outage_s=0.0, stalls=0, cuts=0):
        """The next `stalls` answers with voxels stop after their first bytes, and the next `cuts` break off there."""
        self._delay_s, self._bytes_per_s, self._refused_share = delay_s, bytes_per_s, refused_share
        self._back_at = time.monotonic() + outage_s
        self._faults = ["stall"] * stalls + ["cut"] * cuts

    def taken(self):
        """The requests since the last call."""
        requests, self._requests = self._requests, []
        return requests

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, client):
        with socket.create_connection(("127.0.0.1", self._server_port)) as server:
            for side in (client, server):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            own = []
            threading.Thread(target=self._answer, args=(server, client, own), daemon=True).start()
            with suppress(OSError):
                self._forward(client, server, own)
            _hang_up(client, server)

    def _forward(self, client, server, own):
        while data := client.recv(1 << 20):
            if found := _REQUEST.match(data):
                wanted = re.search(rb"\r\nrange: bytes=(\S+)", data, re.IGNORECASE)
                start = time.monotonic()
                own.append(Request(found[1].decode(), found[2].decode(), wanted[1].decode() if wanted else "", start))
                self._requests.append(own[-1])
                if start < self._back_at:
                    return
                if self._random.random() < self._refused_share:
                    client.sendall(_REFUSAL)
                    return
                time.sleep(self._delay_s)
            server.sendall(data)

    def _answer(self, server, client, own):
        buffer, first_byte = memoryview(bytearray(1 << 20)), 0.0
        with suppress(OSError):
            while count := server.recv_into(buffer):
                request = own[-1]
                if not request.bytes:
                    first_byte = time.monotonic()
                    if self._faults and request.is_for_voxels:
                        fault = self._faults.pop()
                        client.sendall(buffer[: bytes(buffer[:count]).index(b"\r\n\r\n") + 4])
                        if fault == "stall":
                            return
                        break
                request.bytes += count
                time.sleep(max(0.0, first_byte + request.bytes / self._bytes_per_s - time.monotonic()))
                request.end = time.monotonic()
                client.sendall(buffer[:count])
        _hang_up(client, server)


def _hang_up(*sides):
    for side in sides:
        with suppress(OSError):
            side.shutdown(socket.SHUT_RDWR)
