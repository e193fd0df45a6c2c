"""How many tokens a record takes with a model's processor."""

from pathlib import Path
from typing import Any

from volgrid.asking.clients.processors import encode, load_processor
from volgrid.supervision.trainers import Lesson, messages


class TokenCounter:
    """The images of a record are processed once for each number and size of them, and its text each time."""

    def __init__(self, name: str, folder: Path) -> None:
        self._processor, self._folder = load_processor(name), folder
        self._added: dict[tuple[int, tuple[int, ...]], int] = {}
        self._totals, self._answers = list[int](), list[int]()

    def add(self, lesson: Lesson, *, answered: bool) -> None:
        prompt, answer = messages(lesson, typed=True)
        asked = self._text(prompt)
        if (kind := (len(lesson.images), lesson.size)) not in self._added:
            paths = ({"type": "image", "path": str(self._folder / image)} for image in lesson.images)
            shown = [part if part["type"] == "text" else next(paths) for part in prompt[-1]["content"]]
            inputs = encode(self._processor, [[*prompt[:-1], {"role": "user", "content": shown}]])
            self._added[kind] = inputs["input_ids"].shape[1] - asked
        whole = self._text([*prompt, answer])
        self._totals.append((whole if answered else asked) + self._added[kind])
        self._answers.append(whole - asked)

    def counts(self) -> dict[str, int]:
        totals = sorted(self._totals)
        return {"median": totals[len(totals) // 2], "most": totals[-1], "most_in_an_answer": max(self._answers)}

    def _text(self, turns: list[dict[str, Any]]) -> int:
        text = self._processor.apply_chat_template(turns, add_generation_prompt=turns[-1]["role"] != "assistant")
        return len(self._processor.tokenizer(text, add_special_tokens=False)["input_ids"])
