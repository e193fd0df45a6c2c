"""Requests through OpenAI's client, which does the retrying. A failure is a reply too.

- Failures. Timeouts, 429 and 5xx are retried `--retries` times. After that, a request that got a 429 keeps waiting and
  retrying for as long as other requests succeed, or six more times if none does. It does not wait if `--retries` is 0,
  or if the server asks for over two minutes. An error inside a 200 is a failure, and a content filter's block is a
  refusal.
- Special tokens. `florence-2` writes its boxes as special tokens, which vLLM strips by default. With that dialect,
  requests have `skip_special_tokens` and `spaces_between_special_tokens` set to false. A server that rejects those
  fields is asked without them, and `ask` says so.
"""

import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from typing import Any, TypeVar

from volgrid.asking.clients.replies import Fault, Reply, fault_in, read_response
from volgrid.asking.clients.server import Server
from volgrid.errors import InputError, require
from volgrid.progress import Advance

T = TypeVar("T")
R = TypeVar("R")

_GIVE_UP_AFTER = 12  # outages in a row, each already retried
# Rejections in a row, once a request has been answered. One oversized scan's questions come one after another.
_MOST_LATER_REJECTIONS = 50
_RATE_LIMIT_WAITS_S = (2, 4, 8, 16, 32, 64)  # longer than the minute that most limits count over
_LONGEST_WAIT_S = 120
_BAD_REQUEST = (400, 422)
_HINTS = {
    401: "Put a valid key in the environment variable {key_env}.",
    403: "Check what the key in {key_env} may use.",
    404: "Check the model's name, and that the URL ends in /v1.",
}


class ServerClient:
    """Once a failure is final, or the server seems down, `stopped` says why and nothing more is sent.

    `extensions` are fields that only some servers know. Each request has them, until it `rejects_extensions`.
    """

    def __init__(self, server: Server, extensions: Mapping[str, Any] | None = None) -> None:
        self._openai = require("openai", "chat")
        self.server = server
        self.stopped = ""
        self.extensions = extensions or {}
        self.rejects_extensions = False
        self._key = os.environ.get(server.key_env, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"The key in {server.key_env} has characters that no key has. Copy it again.")
        self._outages = 0  # in a row, as are the rejections
        self._rejections = 0
        self._answered = 0
        self._lock = threading.Lock()
        self._interrupted = threading.Event()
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

    def __enter__(self) -> "ServerClient":
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def send(self, body: Mapping[str, Any]) -> Reply:
        if self.stopped:
            return Reply(None, error=f"Not sent. {self.stopped}")
        start = time.monotonic()
        outcome = self._post_through_rate_limits(body)
        if isinstance(outcome, Reply):
            reply = outcome
            self._outages = 0
            self._rejections = 0
            self._answered += 1
        else:
            reply = Reply(None, error=self._failure(outcome))
        reply.seconds = round(time.monotonic() - start, 3)
        return reply

    def each(self, work: Callable[[T], R], jobs: Sequence[T], advance: Advance | None = None) -> list[R]:
        """`work` on each job, concurrently. On an interrupt the jobs in flight finish, since they are paid for."""
        pool = ThreadPoolExecutor(self.server.concurrency)
        try:
            futures = [pool.submit(work, job) for job in jobs]
            for done, future in enumerate(as_completed(futures), start=1):
                future.result()
                if advance:
                    advance(done, len(futures))
            return [future.result() for future in futures]
        finally:
            self._interrupted.set()
            pool.shutdown(cancel_futures=True)
            self._interrupted.clear()

    def _post_through_rate_limits(self, body: Mapping[str, Any]) -> Reply | Fault:
        outcome = self._post(body)
        waits = 0
        answered_before = self._answered
        while self.server.retries and isinstance(outcome, Fault) and _is_rate_limit(outcome) and not self.stopped:
            if self._answered != answered_before:  # others get through, so the limit is still worth waiting out
                waits = 0
                answered_before = self._answered
            if waits == len(_RATE_LIMIT_WAITS_S):
                break
            if self._interrupted.wait(outcome.retry_after_s or _RATE_LIMIT_WAITS_S[waits]):
                break
            outcome = self._post(body)
            waits += 1
        return outcome

    def _post(self, body: Mapping[str, Any]) -> Reply | Fault:
        if not self.extensions or self.rejects_extensions:
            return self._post_once(body)
        outcome = self._post_once({**body, **self.extensions})
        if isinstance(outcome, Fault) and outcome.status in _BAD_REQUEST:
            outcome = self._post_once(body)  # servers word their errors freely, so only this tells the cause
            if isinstance(outcome, Reply):
                self.rejects_extensions = True
        return outcome

    def _post_once(self, body: Mapping[str, Any]) -> Reply | Fault:
        try:
            return read_response(self._client.post("/chat/completions", body=dict(body), cast_to=bytes))
        except self._openai.APIStatusError as error:
            fault = fault_in(error.body, error.status_code)
            if fault.code == "content_filter":  # Azure's way to refuse a prompt
                return Reply(None, "content_filter")
            return fault._replace(retry_after_s=_retry_after_s(error.response.headers))
        except self._openai.APIError as error:
            return Fault(0, error.message)

    def _failure(self, fault: Fault) -> str:
        """Counts it, stops the client if it is final, and gives its message."""
        status = fault.status
        parts = [self.server.url, f"HTTP {status}" if status else "", fault.message.rstrip(".")]
        message = self._hidden(": ".join(filter(None, parts))) + "."
        with self._lock:
            if not status or status in (408, 429) or status >= 500:
                self._outages += 1
            else:
                self._rejections += 1
            most_rejections = _MOST_LATER_REJECTIONS if self._answered else _GIVE_UP_AFTER
            if status in _HINTS:
                self.stopped = f"{message} {_HINTS[status].format(key_env=self.server.key_env)}"
            elif 300 <= status < 400:
                self.stopped = f"{message} Redirects are not followed: give the final URL."
            elif fault.code == "insufficient_quota":
                self.stopped = f"{message} The account's quota is used up."
            elif self._outages >= _GIVE_UP_AFTER or self._rejections >= most_rejections:
                self.stopped = f"{self._outages + self._rejections} requests in a row failed, the last with: {message}"
        return message

    def _hidden(self, text: str) -> str:
        """Some servers repeat the key in their errors."""
        if self._key:
            text = text.replace(self._key, "[key]")
        return text[:500]


def _is_rate_limit(fault: Fault) -> bool:
    """One that passes, and soon enough to wait for."""
    return fault.status == 429 and fault.code != "insufficient_quota" and fault.retry_after_s <= _LONGEST_WAIT_S


def _retry_after_s(headers: Mapping[str, str]) -> float:
    """0 unless the server gives a number."""
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * unit)
    return 0.0
