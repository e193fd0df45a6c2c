"""The record that each trainer reads."""

import json
import re
from pathlib import Path
from typing import Any

from volgrid.supervision.names import INERT_TAG

TRAINERS = ("llama-factory", "ms-swift", "trl")
RECORDS_FILE = "train.jsonl"

_PLACEHOLDER = re.compile(
    r"<(image|video|audio|bbox|ref-object|start_of_\w+|end_of_turn|\|(?:im|vision|image|video)_\w+\|)>"
)
_LLAMA_FACTORY_PIXELS = 768**2


def inert(text: str) -> str:
    """Trainers replace their placeholders wherever they stand, and have no escape, so other brackets are used."""
    return _PLACEHOLDER.sub(INERT_TAG, text)


def training_record(trainer: str, folder: Path, images: list[str], numbered: bool, prompt: str, target: str) -> Any:
    """`images` are relative to `folder`. Only LLaMA-Factory looks for them beside the records."""
    parts: list[str | None] = []
    for frame in range(1, len(images) + 1):
        parts += [f"Frame {frame}: ", None, "\n"] if numbered else [None, "\n"]
    turns: dict[str, list[str | None]] = {"user": [*parts, prompt], "assistant": [target]}
    return {
        "messages": [{"role": role, "content": _content(trainer, turn)} for role, turn in turns.items()],
        "images": images if trainer == "llama-factory" else [str(folder.absolute() / image) for image in images],
    }


def register(trainer: str, folder: Path, sizes: set[tuple[int, int]]) -> list[str]:
    """Writes what else the trainer needs, and gives notes on settings that would spoil the boxes."""
    if trainer != "llama-factory":
        return []
    entry = {
        "file_name": RECORDS_FILE,
        "formatting": "sharegpt",
        "columns": {"messages": "messages", "images": "images"},
        "tags": {"role_tag": "role", "content_tag": "content", "user_tag": "user", "assistant_tag": "assistant"},
    }
    (folder / "dataset_info.json").write_text(json.dumps({"volgrid": entry}, indent=2) + "\n")
    pixels = max(width * height for width, height in sizes)
    if pixels <= _LLAMA_FACTORY_PIXELS:
        return []
    return [f"LLaMA-Factory shrinks frames this large, and not their boxes. Set image_max_pixels: {pixels}."]


def _content(trainer: str, parts: list[str | None]) -> Any:
    """None stands for an image."""
    if trainer == "trl":
        return [{"type": "image"} if part is None else {"type": "text", "text": part} for part in parts]
    return "".join("<image>" if part is None else part for part in parts)
