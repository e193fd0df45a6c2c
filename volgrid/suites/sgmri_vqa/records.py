"""A result of an inference file, and a question as one."""

from functools import lru_cache
from typing import Any
from unicodedata import normalize

import msgspec

from volgrid.asking.questions.records import GroundTruth, Question, ReferenceBox
from volgrid.formats.tables import column_name

REPEAT = "Locate the bounding box"
VOLUME_IN_ID = r"^.*?_qa_(.+?)(?:_(?:slice|s)_?\d+)?_q?\d+$"
SLICE_IN_ID = r"_(?:slice|s)_?(\d+)_q?\d+$"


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
    bboxes: list[ReferenceBox] | None = None
    volume_id: str | None = None
    choices: list[str] | dict[str, str] | None = None
    key: str | None = None
    view: dict[str, Any] | None = None
    image_size: tuple[float, ...] | None = None
    slice_num: int | None = None
    image_width: float | None = None
    image_height: float | None = None
    reported: str | None = None
    others: dict[str, Any] | None = None  # the fields of its question that scores are grouped by

    def __post_init__(self) -> None:
        self.task, self.level, self.qa_type = spelled(self.task), spelled(self.level), spelled(self.qa_type)

    @property
    def is_repeat(self) -> bool:
        """The benchmark drops these before scoring. A question with a `key` is not one of the benchmark's."""
        return self.task == "localization" and not self.key and (self.question or "").startswith(REPEAT)


def as_result(question: Question, number: int, folder_dataset: str | None) -> Result:
    """Without a `sample_id` of its own, a question is named by its volume and its `number` there."""
    truth, is_image = question.ground_truth or GroundTruth(), question.slice_num is not None
    domain = (question.domain or "").casefold()
    dataset = next((name for name in ("brain", "knee") if name in domain), folder_dataset or question.domain)
    boxes = truth.bboxes
    if is_image:  # the image's own number is not a frame
        boxes = [msgspec.structs.replace(box, frame=None, slice_num=None) for box in boxes or []]
    return Result(
        question.sample_id
        or f"{dataset or 'scan'}_{'image' if is_image else 'video'}_qa_{question.volume_id}_{number}",
        question.task,
        None,
        dataset,
        "image" if is_image else "volume",
        question.type,
        question.question,
        question.answer,
        truth.labels,
        boxes,
        question.volume_id,
        question.choices,
        question.key,
        question.view,
        question.image_size,
        question.slice_num,
    )


@lru_cache(maxsize=256)
def spelled(name: Any) -> Any:
    """A task, level or type as the benchmark spells it."""
    return name and column_name(normalize("NFKC", name)).replace("localisation", "localization")
