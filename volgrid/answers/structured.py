"""A JSON object in a model's reply."""

import re
from typing import Any

import msgspec

_FENCE = re.compile(r"```\w{0,10}\s*")


def json_object(text: str) -> dict[str, Any]:
    """The object that the text is, or that it holds after prose or inside a code fence. Raises `ValueError`."""
    opening = _FENCE.match(text)
    if text[opening.end() if opening else 0 :].startswith("["):
        raise ValueError("it is a list, not an object")
    try:
        return msgspec.json.decode(text[text.index("{") : text.rindex("}") + 1], type=dict[str, Any])
    except (ValueError, RecursionError):
        raise ValueError("it holds no whole JSON object") from None
