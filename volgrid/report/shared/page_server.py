"""A page's server. It listens on loopback, and answers only under a secret path."""

import re
import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Generic, TypeVar
from urllib.parse import parse_qsl

import msgspec

from volgrid.errors import InputError, VolgridError
from volgrid.report.shared.site import HttpReply, Site

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, which an SSH tunnel may change
_MOST_BYTES = 1 << 16
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


ServedSite = TypeVar("ServedSite", bound=Site)


class PageServer(ThreadingHTTPServer, Generic[ServedSite]):
    """Bound but not yet serving."""

    request_queue_size = 64

    def __init__(self, site: ServedSite, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"Port {port} cannot be used ({error.strerror}). Give another --port, or none.") from None
        self.site = site
        self.token = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.token}/"


class _Handler(BaseHTTPRequestHandler):
    server: PageServer[Site]
    timeout = 30
    protocol_version = "HTTP/1.1"  # a new connection for each frame would cost a round trip through a tunnel
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._answer()

    def do_POST(self) -> None:
        self._answer()

    def handle(self) -> None:
        with suppress(ConnectionError):  # the page has moved on
            super().handle()

    def log_message(self, *_: object) -> None:
        """Nothing is logged, since every path holds the secret."""

    def _answer(self) -> None:
        path, _, query = self.path.partition("?")
        token, slash, route = path.removeprefix("/").partition("/")
        has_secret = secrets.compare_digest(token.encode(), self.server.token.encode())
        if slash and has_secret and self._is_own_page():
            status, reply = self._reply(route, dict(parse_qsl(query)))
            self._send(status, reply)
        else:
            advice = HttpReply.text("Open the whole address that volgrid printed at its last start.")
            self._send(HTTPStatus.FORBIDDEN, advice)

    def _send(self, status: HTTPStatus, reply: HttpReply) -> None:
        self.send_response(status)
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        if status != HTTPStatus.OK:  # the request's body may be unread
            self.send_header("Connection", "close")
        self.send_header("Content-Type", reply.kind)
        self.send_header("Content-Length", str(len(reply.body)))
        self.end_headers()
        self.wfile.write(reply.body)

    def _is_own_page(self) -> bool:
        host = self.headers.get("Host", "")
        if not _LOOPBACK.fullmatch(host):
            return False
        origin = self.headers.get("Origin")
        if origin is None:  # a browser leaves it out when a page reads from its own server
            return self.command == "GET"
        return origin == f"http://{host}"

    def _reply(self, route: str, query: dict[str, str]) -> tuple[HTTPStatus, HttpReply]:
        site = self.server.site
        try:
            reply = site.get(route, query) if self.command == "GET" else site.post(route, self._body())
        except OSError as error:
            return HTTPStatus.INTERNAL_SERVER_ERROR, HttpReply.text(str(error))
        except (VolgridError, msgspec.DecodeError, UnicodeError) as error:
            return HTTPStatus.BAD_REQUEST, HttpReply.text(str(error))
        if reply is None:
            return HTTPStatus.NOT_FOUND, HttpReply.text("There is no such page.")
        return HTTPStatus.OK, reply

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > _MOST_BYTES:
            raise InputError(f"A request is at most {_MOST_BYTES:,} bytes. Shorten the note.")
        return self.rfile.read(int(length))
