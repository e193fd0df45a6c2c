"""A page's server. It listens on loopback, and answers only under a secret path."""

import re
import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import parse_qsl

import msgspec

from volgrid.errors import InputError, VolgridError

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, which an SSH tunnel may change
_MOST_BYTES = 1 << 16
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class HttpReply(NamedTuple):
    body: bytes
    kind: str

    @classmethod
    def text(cls, text: str, kind: str = "plain") -> "HttpReply":
        return cls(text.encode(errors="replace"), f"text/{kind}; charset=utf-8")

    @classmethod
    def json(cls, value: Any) -> "HttpReply":
        return cls(msgspec.json.encode(value), "application/json; charset=utf-8")


class Site:
    """What a server serves. A route is the path after the secret, and None says that there is no such page."""

    def get(self, route: str, query: dict[str, str]) -> HttpReply | None:
        return None

    def post(self, route: str, body: bytes) -> HttpReply | None:
        return None


Session = TypeVar("Session", bound=Site)


class PageServer(ThreadingHTTPServer, Generic[Session]):
    """Bound but not yet serving."""

    request_queue_size = 64

    def __init__(self, session: Session, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"Port {port} cannot be used ({error.strerror}). Give another --port, or none.") from None
        self.session, self.token = session, secrets.token_urlsafe(24)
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

    def log_message(self, *_: Any) -> None:
        """Nothing is logged, since every path holds the secret."""

    def _answer(self) -> None:
        path, _, query = self.path.partition("?")
        token, slash, route = path.removeprefix("/").partition("/")
        status, reply = (
            HTTPStatus.FORBIDDEN,
            HttpReply.text("Open the whole address that volgrid printed at its last start."),
        )
        if slash and secrets.compare_digest(token.encode(), self.server.token.encode()) and self._is_own_page():
            status, reply = self._reply(route, dict(parse_qsl(query)))
        closing = {} if status == HTTPStatus.OK else {"Connection": "close"}  # the request's body may be unread
        self.send_response(status)
        for header in (_HEADERS | closing | {"Content-Type": reply.kind, "Content-Length": len(reply.body)}).items():
            self.send_header(header[0], str(header[1]))
        self.end_headers()
        self.wfile.write(reply.body)

    def _is_own_page(self) -> bool:
        host = self.headers.get("Host", "")
        origin = self.headers.get("Origin", f"http://{host}" if self.command == "GET" else None)
        return bool(_LOOPBACK.fullmatch(host)) and origin == f"http://{host}"

    def _reply(self, route: str, query: dict[str, str]) -> tuple[HTTPStatus, HttpReply]:
        site = self.server.session
        try:
            reply = site.get(route, query) if self.command == "GET" else site.post(route, self._body())
        except (VolgridError, OSError, msgspec.DecodeError, UnicodeError) as error:
            ours = isinstance(error, OSError)
            return HTTPStatus.INTERNAL_SERVER_ERROR if ours else HTTPStatus.BAD_REQUEST, HttpReply.text(str(error))
        return (HTTPStatus.OK, reply) if reply else (HTTPStatus.NOT_FOUND, HttpReply.text("There is no such page."))

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "")
        if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > _MOST_BYTES:
            raise InputError(f"A request is at most {_MOST_BYTES:,} bytes. Shorten the note.")
        return self.rfile.read(int(length))
