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


# The first group opens a thought, and the rest close one. polars reads this pattern too.
THINKING = re.compile(
    r"(<(?:think(?:ing)?|seed:think|unused94|\|begin_of_thought\|)>|\[think\]|◁think▷|<\|channel\|>analysis)"
    r"|<(?:/think(?:ing)?|/seed:think|unused95|\|end_of_thought\|)>|\[/think\]|◁/think▷"
    r"|<\|channel\|>final(?:<\|message\|>)?|assistantfinal",
    re.IGNORECASE,
)
DECLINING = re.compile(
    r"\b(?:i (?:cannot|can not|can['’]t|won['’]t|will not|must decline)|i(?: am|['’]m) (?:not able|unable) to)"
    r"(?! (?:see|find|identify|detect|locate|rule|exclude)\b)",
    re.IGNORECASE,
)
REFUSAL = re.compile(rf"{DECLINING.pattern}|\bi(?: am|['’]m) sorry\b|^\W*sorry\b|\bas an ai\b", re.IGNORECASE)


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
    lower = text.lower()  # plain searches rule nearly all texts out, many times faster than the pattern
    if "think" in lower or "<unused9" in lower or "_thought|" in lower or "<|channel" in lower or "antfinal" in lower:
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
