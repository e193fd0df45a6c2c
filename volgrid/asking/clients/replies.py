"""What a server's response holds: an answer, or an error in one of the shapes that servers give it."""

from typing import Any, NamedTuple

import msgspec

from volgrid.formats.records import loads


class Reply(msgspec.Struct, omit_defaults=True):
    """`output` is None if the model said nothing, and then `error` is set if the request failed."""

    output: str | None
    finish_reason: str | None = None
    reasoning: str | None = None
    error: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    seconds: float = 0.0
    masks: bytes | None = None
    """Where a callable answered with masks, those, as `mask_answers` packs them."""


class Fault(NamedTuple):
    """`status` is HTTP's, or 0 if nothing came back. `code` is the server's own name for the error."""

    status: int
    message: str
    code: str = ""
    retry_after_s: float = 0.0
    """How long the server said to wait, or 0."""


class _Text(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Text] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Choice(msgspec.Struct):
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


def read_response(content: bytes) -> Reply | Fault:
    """Of a response with the status 200, which gateways give to errors too."""
    try:
        body = loads(content, Any)
        first = _first(body)
        if isinstance(first, dict) and (first.get("error") or first.get("object") == "error"):
            return fault_in(first, 200)
        completion = msgspec.convert(body, _Completion, strict=False)
        choice = completion.choices[0]
        if choice.message is None and not (choice.finish_reason or choice.error):
            raise ValueError("it has no message")
    except (ValueError, IndexError, RecursionError) as error:
        return Fault(200, f"The reply is not a chat completion ({error})")
    if choice.error:
        return fault_in(choice.error, 200)
    if choice.finish_reason in ("abort", "error"):
        return Fault(200, f"The server ended the request early ({choice.finish_reason})")
    message = choice.message or _Message()
    text = "".join(part.text for part in message.content) if isinstance(message.content, list) else message.content
    thoughts = message.reasoning or message.reasoning_content
    usage = completion.usage or _Usage()
    return Reply(
        output=text or message.refusal,
        finish_reason="content_filter" if message.refusal else choice.finish_reason,
        reasoning=thoughts if isinstance(thoughts, str) else None,
        prompt_tokens=usage.prompt_tokens,
        completion_tokens=usage.completion_tokens,
    )


def fault_in(body: Any, status: int) -> Fault:
    """An error's body is text or an object, alone or under `error`, and either may come as a list of one."""
    error = _first(body)
    if isinstance(error, dict):
        error = _first(error.get("error") or error)
    if not isinstance(error, dict):
        return Fault(status, str(error or ""))
    code = str(error.get("code") or "")
    if status == 200 and len(code) == 3 and code.isdecimal():
        status = int(code)  # a gateway has put the real status in the body
    return Fault(status, str(error.get("message") or error), code)


def _first(body: Any) -> Any:
    return body[0] if isinstance(body, list) and body else body
