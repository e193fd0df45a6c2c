"""What a `PageServer` serves."""

from typing import NamedTuple

import msgspec


class HttpReply(NamedTuple):
    """`kind` is the content type."""

    body: bytes
    kind: str

    @classmethod
    def text(cls, text: str, kind: str = "plain") -> "HttpReply":
        return cls(text.encode(errors="replace"), f"text/{kind}; charset=utf-8")

    @classmethod
    def json(cls, value: object) -> "HttpReply":
        return cls(msgspec.json.encode(value), "application/json; charset=utf-8")


class Site:
    """A page and its routes. A route is the path after the secret, and None says that there is no such route."""

    def get(self, route: str, query: dict[str, str]) -> HttpReply | None:
        return None

    def post(self, route: str, body: bytes) -> HttpReply | None:
        return None
