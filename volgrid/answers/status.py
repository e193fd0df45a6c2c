"""What became of an answer, and the part of it that counts."""

import re
from enum import StrEnum

MAX_ANSWER_BYTES = 1 << 20
MAX_ANSWER_BOXES = 10_000


class Status(StrEnum):
    READ = "read"
    NO_ANSWER = "no_answer"
    UNREADABLE = "unreadable"
    CUT_OFF = "cut_off"
    REFUSED = "refused"
    REQUEST_FAILED = "request_failed"
    OVER_LIMIT = "over_limit"


THINKING = re.compile(r"<(?:(think(?:ing)?|unused94)|/think(?:ing)?|unused95)>", re.IGNORECASE)
REFUSAL = re.compile(
    r"\b(?:i (?:cannot|can not|can['’]t|won['’]t|will not|must decline)|i(?: am|['’]m) (?:not able|unable) to)"
    r"(?! (?:see|find|identify|detect|rule|exclude)\b)|\bi(?: am|['’]m) sorry\b|\bas an ai\b",
    re.IGNORECASE,
)


def over_limit(text: str) -> bool:
    return len(text) > MAX_ANSWER_BYTES // 4 and len(text.encode(errors="replace")) > MAX_ANSWER_BYTES


def visible(text: str | None) -> tuple[str, Status | None]:
    """The answer without the model's thinking, and its status if that is plain before reading it.

    A closing tag with no opening one ends thinking that the chat template opened. Thinking that never ends means
    that the answer was cut off.
    """
    if not text:
        return "", Status.NO_ANSWER
    if over_limit(text):
        return "", Status.OVER_LIMIT
    if THINKING.search(text):
        parts: list[str] = []
        thinking, position = False, 0
        for tag in THINKING.finditer(text):
            if not thinking:
                parts = parts if tag[1] else []
                parts.append(text[position : tag.start()] if tag[1] else "")
            thinking, position = bool(tag[1]), tag.end()
        if thinking:
            return "".join(parts).strip(), Status.CUT_OFF
        text = "".join(parts) + text[position:]
    text = text.strip()
    if text.startswith("[ERROR"):
        return "", Status.REQUEST_FAILED
    return text, None if text else Status.NO_ANSWER


def why_unread(text: str) -> Status:
    """The status of visible text in which no answer was found."""
    return Status.REFUSED if REFUSAL.search(text) else Status.UNREADABLE
