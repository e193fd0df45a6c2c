"""The record that each trainer reads."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from volgrid.answers import Dialect
from volgrid.answers.convention import writes_special_tokens
from volgrid.asking import Prompt
from volgrid.asking.questions.question_files import write_records
from volgrid.disk import written_whole
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.outputs import Draft
from volgrid.supervision.names import INERT_TAG

REWARDED = ("grpo", "ms-swift-grpo", "verl")
"""The formats for reinforcement learning, which have reference boxes in place of a target."""
TRAINERS = ("llama-factory", "ms-swift", "trl", "plain", *REWARDED)
TAKE_VOLUMES = ("plain", "grpo")

_PLACEHOLDER = re.compile(
    r"<(image|video|audio|bbox|ref-object|start_of_\w+|end_of_(?:turn|utterance)|\|(?:im|vision|image|video)_\w+\|)>"
)
_VERL_REWARD = "from volgrid.rewards import GroundingReward\n\ncompute_score = GroundingReward().compute_score\n"
_SWIFT_REWARD = """from swift.rewards import ORM, orms

from volgrid.rewards import GroundingReward


class Grounding(ORM):
    def __call__(self, completions, **columns):
        return GroundingReward()(completions, **columns)


orms["volgrid"] = Grounding
"""
_LLAMA_FACTORY_PIXELS = 512**2  # `image_max_pixels` in its example configurations; without one it is 768²


class Lesson(NamedTuple):
    """`images` stand for the prompt's pictures or volumes in order, and are relative to the records' folder.

    `boxes` are in the pixels of a frame of `size`, which is without any padding that the `dialect` asks for.
    """

    item_id: str
    prompt: Prompt
    images: list[str]
    target: str
    boxes: Boxes
    size: tuple[int, ...]
    dialect: str
    is_about_change: bool


def inert(text: str) -> str:
    """Trainers replace their placeholders wherever they stand, and have no escape, so other brackets are used."""
    return _PLACEHOLDER.sub(INERT_TAG, text)


def check_export(trainer: str, dialect: Dialect) -> None:
    if trainer in REWARDED and writes_special_tokens(dialect):
        raise InputError(
            f"{dialect.name} writes coordinates as special tokens, which trainers strip before they reward an answer, "
            "so every reward would be 0. Give a supervised --format, or another --dialect."
        )


def pixel_limit(trainer: str, dialect: Dialect) -> int | None:
    """Past it, the trainer would shrink a frame and leave boxes in its pixels as they are."""
    return _LLAMA_FACTORY_PIXELS if trainer == "llama-factory" and dialect.scale.span is None else None


def records_file(trainer: str, split: str) -> str:
    return f"{split}.parquet" if trainer == "verl" else f"{split}.jsonl"


def training_record(trainer: str, folder: Path, lesson: Lesson) -> dict[str, Any]:
    """Only LLaMA-Factory looks for images beside the records."""
    prompt, answer = messages(lesson, typed=trainer in ("trl", "grpo"))
    images = lesson.images if trainer == "llama-factory" else [str(folder.absolute() / one) for one in lesson.images]
    shown = {"volumes" if lesson.prompt.volumes else "images": images}
    if trainer == "trl":  # given as `messages`, TRL would learn the prompt too
        return {"prompt": prompt, "completion": [answer], "images": images}
    if trainer not in REWARDED:
        return {"messages": [*prompt, answer]} | shown
    about = {
        "id": lesson.item_id,
        "size": list(lesson.size),
        "dialect": lesson.dialect,
        "change": lesson.is_about_change,
    }
    if trainer != "verl":
        return {"prompt" if trainer == "grpo" else "messages": prompt, **shown, "boxes": _listed(lesson.boxes)} | about
    return {
        "data_source": "volgrid",
        "prompt": prompt,
        "images": [{"image": f"file://{image}"} for image in images],
        "reward_model": {"style": "rule", "ground_truth": _listed(lesson.boxes)},
        "extra_info": about,
    }


def messages(lesson: Lesson, *, typed: bool) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The prompt's messages and the answer's. Their content is a list of `typed` parts, or text with `<image>`."""

    def message(role: str, *parts: Any) -> dict[str, Any]:
        texts = [inert(part) if isinstance(part, str) else None for part in parts]
        if typed:
            listed = [{"type": "image"} if text is None else {"type": "text", "text": text} for text in texts]
            return {"role": role, "content": listed}
        return {"role": role, "content": "".join("<image>" if text is None else text for text in texts)}

    system = [message("system", lesson.prompt.system)] if lesson.prompt.system else []
    return [*system, message("user", *lesson.prompt.parts)], message("assistant", lesson.target)


def write_split(path: Path, records: Iterable[dict[str, Any]]) -> None:
    if path.suffix != ".parquet":
        return write_records(path, records)
    import polars as pl

    with written_whole(path) as file:
        pl.DataFrame(list(records)).write_parquet(file)


def register(trainer: str, draft: Draft, splits: Iterable[str]) -> None:
    """Writes what else the trainer needs."""
    if trainer in ("verl", "ms-swift-grpo"):
        draft.file("reward.py").write_text(_VERL_REWARD if trainer == "verl" else _SWIFT_REWARD)
    if trainer != "llama-factory":
        return
    roles = {"user_tag": "user", "assistant_tag": "assistant", "system_tag": "system"}
    entries = {
        "volgrid" if split == "train" else f"volgrid_{split}": {
            "file_name": records_file(trainer, split),
            "formatting": "sharegpt",
            "columns": {"messages": "messages", "images": "images"},
            "tags": {"role_tag": "role", "content_tag": "content"} | roles,
        }
        for split in splits
    }
    draft.file("dataset_info.json").write_text(json.dumps(entries, indent=2) + "\n")


def _listed(boxes: Boxes) -> str:
    """As JSON, since Arrow cannot tell the type of a column that begins with healthy scans' empty lists."""
    names = (*"xyz"[: boxes.ndim], *("width", "height", "depth")[: boxes.ndim], "frame", "label")
    sides = np.hstack([boxes.corners[:, : boxes.ndim], boxes.extents]).round(2).tolist()
    rows = zip(sides, boxes.frame.tolist(), np.asarray(boxes.label).tolist(), strict=True)
    return json.dumps([dict(zip(names, (*xywh, frame, label), strict=True)) for xywh, frame, label in rows])
