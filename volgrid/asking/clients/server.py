"""Which server to ask, and how."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from volgrid.errors import InputError


@dataclass(frozen=True, slots=True)
class Server:
    """An OpenAI-compatible server, such as `Server("http://127.0.0.1:8000/v1", "Qwen/Qwen3-VL-8B-Instruct")`.

    The key is read from the environment variable `key_env` when a client is made, and is kept nowhere else.
    `options` are added to each request's body and override the other settings; one that is None is left out.
    """

    url: str
    model: str
    temperature: float = 0.0
    max_tokens: int = 2048
    options: Mapping[str, Any] = field(default_factory=dict)
    key_env: str = "OPENAI_API_KEY"
    concurrency: int = 8
    timeout_s: float = 600
    retries: int = 2

    def __post_init__(self) -> None:
        if not _is_plain_url(self.url):
            raise InputError(
                "Give the server as a plain URL, such as http://127.0.0.1:8000/v1. A key goes in the environment, "
                "not in the URL."
            )
        if not self.model:
            raise InputError(f"Name the model that {self.url} should run.")
        if self.max_tokens < 1 or self.concurrency < 1 or self.retries < 0 or not self.timeout_s > 0:
            raise InputError("The tokens, the concurrency and the timeout must be positive, and the retries 0 or more.")
        if fixed := {"model", "messages", "stream", "n"} & set(self.options):
            raise InputError(f"The request option {min(fixed)!r} is set by volgrid. Leave it out.")

    def settings(self) -> dict[str, Any]:
        """Everything in a request's body but its messages."""
        body = {"model": self.model, "temperature": self.temperature, "max_tokens": self.max_tokens, **self.options}
        return {name: value for name, value in body.items() if value is not None}


def _is_plain_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_address and not (parts.username or parts.password or parts.query or parts.fragment)


def fingerprint(body: Mapping[str, Any]) -> str:
    """Tells requests apart by all that the model is shown and set to."""
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
