"""Requests through OpenAI's client, which does the retrying. A failure is a reply too."""

import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, TypeVar

import msgspec

from volgrid.chat.server import Server
from volgrid.errors import InputError, require
from volgrid.formats.records import loads

T = TypeVar("T")
R = TypeVar("R")
Progress = Callable[[int, int], None]

_GIVE_UP_AFTER = 12  # outages in a row, each already retried
_HINTS = {
    401: "Put a valid key in the environment variable {key_env}.",
    403: "Check what the key in {key_env} may use.",
    404: "Check the model's name, and that the URL ends in /v1.",
}


class Reply(msgspec.Struct, omit_defaults=True):
    """`output` is None if the model said nothing, and then `error` is set if the request failed."""

    output: str | None
    finish_reason: str | None = None
    reasoning: str | None = None
    error: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    seconds: float = 0.0


class _Text(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Text] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


class Client:
    """Once a failure is final, or the server seems down, `stopped` says why and nothing more is sent."""

    def __init__(self, server: Server) -> None:
        self._openai = require("openai", "chat")
        self.server, self.stopped = server, ""
        self._key = os.environ.get(server.key_env, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"The key in {server.key_env} has characters that no key has. Copy it again.")
        self._outages, self._lock = 0, threading.Lock()
        # The library would add headers that the environment holds for other services.
        foreign = re.findall(r"(?m)^\s*([^:\s]+)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""))
        headers = dict.fromkeys((*foreign, "OpenAI-Organization", "OpenAI-Project"), self._openai.Omit())
        self._client = self._openai.OpenAI(
            base_url=server.url,
            api_key=self._key or "none",
            default_headers=headers | {"Authorization": f"Bearer {self._key or 'none'}"},
            timeout=server.timeout_s,
            max_retries=server.retries,
            # Scans go only where the user names. A proxy cannot read what it tunnels, but would read plain HTTP.
            http_client=self._openai.DefaultHttpxClient(
                follow_redirects=False, trust_env=server.url.startswith("https")
            ),
        )

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def send(self, body: Mapping[str, Any]) -> Reply:
        if self.stopped:
            return Reply(None, error=f"Not sent. {self.stopped}")
        start = time.monotonic()
        try:
            content = self._client.post("/chat/completions", body=dict(body), cast_to=bytes)
            reply = _reply(content)
            self._outages = 0
        except self._openai.APIError as error:
            reply = Reply(None, error=self._failure(error))
        except (ValueError, IndexError, RecursionError) as error:
            reply = Reply(None, error=self._hidden(f"The reply is not a chat completion ({error})."))
        reply.seconds = round(time.monotonic() - start, 3)
        return reply

    def each(self, work: Callable[[T], R], jobs: Sequence[T], progress: Progress | None = None) -> list[R]:
        """`work` on each job, concurrently. On an interrupt the jobs in flight finish, since they are paid for."""
        pool = ThreadPoolExecutor(self.server.concurrency)
        try:
            futures = [pool.submit(work, job) for job in jobs]
            for done, future in enumerate(as_completed(futures), start=1):
                future.result()
                if progress:
                    progress(done, len(futures))
            return [future.result() for future in futures]
        finally:
            pool.shutdown(cancel_futures=True)

    def _failure(self, error: Any) -> str:
        status = getattr(error, "status_code", 0)
        said = re.sub(r"^Error code: \d+( - )?", "", error.message).rstrip(".")
        message = (
            self._hidden(": ".join(filter(None, (self.server.url, f"HTTP {status}" if status else "", said)))) + "."
        )
        with self._lock:
            self._outages += not status or status in (408, 429) or status >= 500
            if status in _HINTS:
                self.stopped = f"{message} {_HINTS[status].format(key_env=self.server.key_env)}"
            elif 300 <= status < 400:
                self.stopped = f"{message} Redirects are not followed: give the final URL."
            elif error.code == "insufficient_quota":
                self.stopped = f"{message} The account's quota is used up."
            elif self._outages >= _GIVE_UP_AFTER:
                self.stopped = f"{_GIVE_UP_AFTER} requests in a row failed, the last with: {message}"
        return message

    def _hidden(self, text: str) -> str:
        """Some servers repeat the key in their errors."""
        return (text.replace(self._key, "[key]") if self._key else text)[:500]


def _reply(content: bytes) -> Reply:
    completion = loads(content, _Completion)
    choice, usage = completion.choices[0], completion.usage or _Usage()
    if choice.finish_reason in ("abort", "error"):
        return Reply(None, error=f"The server ended the request early ({choice.finish_reason}).")
    message = choice.message
    text = "".join(part.text for part in message.content) if isinstance(message.content, list) else message.content
    thoughts = message.reasoning or message.reasoning_content
    return Reply(
        text or message.refusal,
        "content_filter" if message.refusal else choice.finish_reason,
        thoughts if isinstance(thoughts, str) else None,
        None,
        usage.prompt_tokens,
        usage.completion_tokens,
    )
