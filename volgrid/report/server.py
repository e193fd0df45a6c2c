"""The review page's server. It listens on loopback, and answers only under a secret path."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import msgspec

from volgrid.errors import InputError, VolgridError
from volgrid.formats.journal import open_journal
from volgrid.harness.scans import ScanFinder
from volgrid.report.items import Items, checked_run, refuse_too_many
from volgrid.report.reviewing import ReviewRequest, ReviewSession
from volgrid.runs.reviews import REVIEWS, Review

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, which an SSH tunnel may change
_MOST_BYTES = 1 << 16
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class ReviewServer(ThreadingHTTPServer):
    def __init__(self, session: ReviewSession, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"Port {port} cannot be used ({error.strerror}). Give another --port, or none.") from None
        self.session, self.token = session, secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.token}/"


@contextmanager
def review_server(path: Path | str, store: Path | str | None = None, port: int = 0) -> Iterator[ReviewServer]:
    """Bound but not yet serving. One run has one server at a time."""
    run = checked_run(path)
    refuse_too_many([run])
    items, finder = Items(run, run.summary["model"]), None if store is None else ScanFinder(str(store))
    with (
        open_journal(run.path / REVIEWS, Review) as journal,
        ReviewServer(ReviewSession(items, finder, journal), port) as server,
    ):
        yield server


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = 30

    def do_GET(self) -> None:
        self._answer()

    def do_POST(self) -> None:
        self._answer()

    def log_message(self, *_: Any) -> None:
        """Nothing is logged, since every path holds the secret."""

    def _answer(self) -> None:
        token, slash, route = self.path.removeprefix("/").partition("/")
        if not (slash and secrets.compare_digest(token.encode(), self.server.token.encode()) and self._is_own_page()):
            return self._send(HTTPStatus.FORBIDDEN, "Open the whole address that `volgrid review` printed.")
        try:
            self._route(route)
        except (InputError, msgspec.DecodeError, UnicodeError) as error:
            self._send(HTTPStatus.BAD_REQUEST, str(error))
        except (VolgridError, OSError) as error:
            self._send(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))

    def _is_own_page(self) -> bool:
        host = self.headers.get("Host", "")
        origin = self.headers.get("Origin", f"http://{host}" if self.command == "GET" else None)
        return bool(_LOOPBACK.fullmatch(host)) and origin == f"http://{host}"

    def _route(self, route: str) -> None:
        session = self.server.session
        if (self.command, route) == ("GET", ""):
            self._send(HTTPStatus.OK, session.page(), "text/html")
        elif self.command == "GET" and (row := re.fullmatch(r"items/([0-9]{1,10})", route)):
            self._send_json(session.item(int(row[1])))
        elif (self.command, route) == ("POST", "verdicts"):
            length = self.headers.get("Content-Length", "")
            if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > _MOST_BYTES:
                raise InputError(f"A verdict is at most {_MOST_BYTES:,} bytes. Shorten the note.")
            self._send_json(session.record(msgspec.json.decode(self.rfile.read(int(length)), type=ReviewRequest)))
        else:
            self._send(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _send_json(self, value: Any) -> None:
        self._send(HTTPStatus.OK, msgspec.json.encode(value).decode(), "application/json")

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        body = text.encode(errors="replace")
        with suppress(ConnectionError):  # the page has moved on
            self.send_response(status)
            for header in (
                _HEADERS | {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
            ).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)
