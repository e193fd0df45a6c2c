"""The benchmark's records: a result of an inference file, and a question."""

import re
from functools import lru_cache
from typing import Any
from unicodedata import normalize

import msgspec

from volgrid.formats.tables import column_name

TASKS = ("detection", "localization", "classification", "counting", "diagnosis", "captioning")
REPEAT = "Locate the bounding box"
VOLUME_IN_ID = r"^.*?_qa_(.+?)(?:_(?:slice|s)_?\d+)?_q?\d+$"
SLICE_IN_ID = r"_(?:slice|s)_?(\d+)_q?\d+$"


class Box(msgspec.Struct, gc=False):
    x: float
    y: float
    width: float
    height: float
    frame: int | None = None
    slice_num: int | None = None
    label: str | None = None


class Result(msgspec.Struct, gc=False):
    """`volume_id` and what follows it are optional, and not in the benchmark's own files."""

    sample_id: str
    task: str
    model_output: Any
    dataset: str | None = None
    level: str | None = None
    qa_type: str | None = None
    question: str | None = None
    gt_answer: Any = None
    labels: list[str] | None = None
    bboxes: list[Box] | None = None
    volume_id: str | None = None
    choices: list[str] | dict[str, str] | None = None
    key: str | None = None
    view: dict[str, Any] | None = None
    image_size: tuple[float, float] | None = None
    slice_num: int | None = None
    image_width: float | None = None
    image_height: float | None = None
    reported: str | None = None

    def __post_init__(self) -> None:
        self.task, self.level, self.qa_type = spelled(self.task), spelled(self.level), spelled(self.qa_type)

    @property
    def is_repeat(self) -> bool:
        """The benchmark drops these before scoring."""
        return self.task == "localization" and (self.question or "").startswith(REPEAT)

    @property
    def options(self) -> list[str]:
        """The options' texts, from `choices` or else from the question."""
        given = self.choices.values() if isinstance(self.choices, dict) else self.choices
        texts = given or re.split(r"(?:^|\s)\([A-H]\)", self.question or "")[1:]
        return [re.sub(r"^(?:\([A-H]\)|[A-H][.):] )", "", text.strip()).strip().split("\n")[0] for text in texts]


class GroundTruth(msgspec.Struct):
    labels: list[str] | None = None
    bboxes: list[Box] | None = None


class Question(msgspec.Struct):
    volume_id: str
    task: str
    question: str
    answer: Any
    type: str | None = None
    sample_id: str | None = None
    slice_num: int | None = None
    domain: str | None = None
    choices: list[str] | dict[str, str] | None = None
    ground_truth: GroundTruth | None = None
    key: str | None = None
    view: dict[str, Any] | None = None
    image_size: tuple[float, float] | None = None

    def as_result(self, number: int, folder_dataset: str | None) -> Result:
        """Without a `sample_id` of its own, a question is named by its volume and its `number` there."""
        truth, is_image = self.ground_truth or GroundTruth(), self.slice_num is not None
        domain = (self.domain or "").casefold()
        dataset = next((name for name in ("brain", "knee") if name in domain), folder_dataset or self.domain)
        boxes = truth.bboxes
        if is_image:  # the image's own number is not a frame
            boxes = [msgspec.structs.replace(box, frame=None, slice_num=None) for box in boxes or []]
        return Result(
            self.sample_id or f"{dataset or 'scan'}_{'image' if is_image else 'video'}_qa_{self.volume_id}_{number}",
            self.task,
            None,
            dataset,
            "image" if is_image else "volume",
            self.type,
            self.question,
            self.answer,
            truth.labels,
            boxes,
            self.volume_id,
            self.choices,
            self.key,
            self.view,
            self.image_size,
            self.slice_num,
        )


@lru_cache(maxsize=256)
def spelled(name: Any) -> Any:
    """A task, level or type as the benchmark spells it."""
    return name and column_name(normalize("NFKC", name)).replace("localisation", "localization")


def as_text(value: Any) -> str | None:
    """An answer that was saved as a number, a list or an object, as the text that it was."""
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
