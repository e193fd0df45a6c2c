"""The benchmark's inference files, in which each result has a question, its reference and a model's answer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import astuple

from volgrid.asking.questions.prompting import VisibleQuestion
from volgrid.asking.questions.records import Choices, ReferenceBox, as_text, spelled
from volgrid.formats import records
from volgrid.formats.heads import field_names
from volgrid.scoring.questions.answers import SAMPLED_ANSWERS
from volgrid.scoring.questions.rows import QuestionRows, item_frame
from volgrid.suites.sgmri_vqa.item_ids import is_volume_level, slice_in, volume_in

_CHUNK_BYTES = 4 << 20
_COLUMN_OF_FIELD = {
    "sample_id": "item_id",
    "model_output": "output",
    "gt_answer": "reference",
    "labels": "named_labels",
}


class InferenceResult(msgspec.Struct, gc=False):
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
    choices: Choices = None
    key: str | None = None
    view: dict[str, Any] | None = None
    image_size: tuple[float, ...] | None = None
    slice_num: int | None = None
    image_width: float | None = None
    image_height: float | None = None
    reported: str | None = None

    def __post_init__(self) -> None:
        self.task = spelled(self.task) or ""
        self.level = spelled(self.level)
        self.qa_type = spelled(self.qa_type)

    def visible(self) -> VisibleQuestion:
        is_volume = is_volume_level(self.sample_id) if self.level is None else self.level == "volume"
        return VisibleQuestion(
            item_id=self.sample_id,
            task=self.task,
            question=self.question,
            qa_type=self.qa_type,
            is_volume=is_volume,
            choices=self.choices,
            volume_id=self.volume_id or volume_in(self.sample_id),
            slice_num=slice_in(self.sample_id) if self.slice_num is None else self.slice_num,
            key=self.key,
            view=self.view,
            image_size=self.image_size,
        )


class UnansweredResult(InferenceResult):
    """For a file that is only read for its questions."""

    model_output: Any = None


class _TaskAndOutput(msgspec.Struct):
    task: str | None = None
    model_output: Any = None


class _InferenceObject(msgspec.Struct):
    results: list[msgspec.Raw]
    model_key: str | None = None
    model_name: str | None = None
    model_id: str | None = None


@dataclass(frozen=True, slots=True)
class ResultChunk:
    """Results as JSON, not yet decoded: a list, or with the unit "line" a block of JSON Lines."""

    path: Path
    data: bytes
    first: int
    unit: str = "record"

    def decode(self, kind: Any) -> tuple[list[Any], Sequence[int]]:
        """The results, and the line or record number of each."""
        if self.unit == "line":
            return records.decode_lines(self.data, kind, self.path, self.first)
        try:
            results = msgspec.json.decode(self.data, type=list[kind], strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # one at a time, to name the place
            raws = enumerate(msgspec.json.decode(self.data, type=list[msgspec.Raw]), self.first)
            results = [records.decode(bytes(raw), kind, self.path, number, self.unit) for number, raw in raws]
        return results, range(self.first, self.first + len(results))


@dataclass(frozen=True, slots=True)
class InferenceFile:
    """`names` is all that the file calls the model. `sample` is spread over the file, if that can be done quickly."""

    model: str
    names: str
    chunks: Callable[[], Iterator[ResultChunk]]
    sample: ResultChunk | None = None

    def decoded(self, kind: Any) -> list[Any]:
        return [result for chunk in self.chunks() for result in chunk.decode(kind)[0]]

    def box_answers(self) -> Iterator[list[str | None]]:
        """The answers to localization questions: first from the sample, and then chunk by chunk."""
        if self.sample:
            yield _box_answers(self.sample)
        yield from map(_box_answers, self.chunks())


def is_inference_file(path: Path) -> bool:
    return {"sample_id", "gt_answer"} <= field_names(path)


def open_inference_file(path: Path, default_model: str = "") -> InferenceFile:
    if records.suffix(path) in records.LINE_SUFFIXES:
        return InferenceFile(default_model, default_model, partial(_line_chunks, path))

    data, release_pages = records.mapped(path)
    content = records.decode(data, _InferenceObject | list[msgspec.Raw], path)
    if isinstance(content, list):
        content = _InferenceObject(content)
    results = content.results
    names = [name for name in (content.model_name, content.model_key, content.model_id) if name] or [default_model]
    sampled = results[:: len(results) // SAMPLED_ANSWERS + 1]
    sample = ResultChunk(path, msgspec.json.encode(sampled), 1)
    chunk_results = _CHUNK_BYTES * len(sampled) // len(sample.data) + 1
    release_pages()

    def chunks() -> Iterator[ResultChunk]:
        for start in range(0, len(results), chunk_results):
            encoded = msgspec.json.encode(results[start : start + chunk_results])
            release_pages()  # so that the whole file is never resident
            yield ResultChunk(path, encoded, start + 1)

    return InferenceFile(names[0], " ".join(dict.fromkeys(names)), chunks, sample)


def result_rows(
    results: Sequence[InferenceResult], lines: Sequence[int], path: Path, unit: str, *, labels: bool
) -> QuestionRows:
    """`labels` are only needed to score free text."""
    names = [_COLUMN_OF_FIELD.get(field, field) for field in InferenceResult.__struct_fields__]
    values = zip(*map(astuple, results), strict=True) if results else [()] * len(names)
    columns = dict(zip(names, values, strict=True))
    if not labels:
        del columns["named_labels"]
    return QuestionRows(item_frame(columns, lines), columns["bboxes"], path, unit)


def _line_chunks(path: Path) -> Iterator[ResultChunk]:
    for line, block in records.line_blocks(path):
        yield ResultChunk(path, block, line, "line")


def _box_answers(chunk: ResultChunk) -> list[str | None]:
    results, _ = chunk.decode(_TaskAndOutput)
    return [as_text(result.model_output) for result in results if spelled(result.task) == "localization"]
