"""Inference files, and question files with plain answers, as chunks of results."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from volgrid.asking.questions.records import as_text, read_questions
from volgrid.disk import visible_files
from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.formats.heads import field_names
from volgrid.formats.tables import column_name
from volgrid.scoring.answer_tables import answer_frame, answering_model, refuse_repeats, stream_answers
from volgrid.scoring.item_ids import as_in_references
from volgrid.scoring.suite import Request
from volgrid.suites.sgmri_vqa.records import Result, as_result, spelled

_CHUNK_BYTES = 4 << 20
_SAMPLE_RECORDS = 2_000


class _Inference(msgspec.Struct):
    results: list[msgspec.Raw]
    model_key: str | None = None
    model_name: str | None = None
    model_id: str | None = None


@dataclass(frozen=True, slots=True)
class Chunk:
    """Results as JSON, not yet decoded: a list, or with the unit "line" a block of JSON Lines."""

    path: Path
    data: bytes
    first: int
    unit: str = "record"
    counts: Counter[str] = field(default_factory=Counter)

    def decode(self, kind: Any = Result) -> tuple[list[Any], Sequence[int]]:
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
class ResultFile:
    """`own` says that this is the benchmark's own inference file. `names` is all that the file calls the model."""

    own: bool
    model: str
    names: str
    chunks: Callable[[], Iterator[Chunk]]
    sample: Chunk | None = None

    def localization_texts(self) -> Iterator[list[str | None]]:
        """First from a sample of the whole file, if there is one, and then chunk by chunk."""
        for chunks in ([self.sample] if self.sample else [], self.chunks()):
            for chunk in chunks:
                results = chunk.decode(_Loose)[0]
                yield [as_text(result.model_output) for result in results if spelled(result.task) == "localization"]


class _Loose(msgspec.Struct):
    task: str | None = None
    model_output: Any = None


def open_results(request: Request) -> ResultFile:
    if request.truth is not None:
        return _answered(request, request.truth)
    if "sample_id" not in (fields := field_names(request.answers)) and "results" not in fields:
        raise InputError(
            f"{request.answers} holds no inference results. Give the answers, and the questions as --truth."
        )
    return _inference(request.answers, request.file_model)


def _inference(path: Path, file_model: str) -> ResultFile:
    if records.suffix(path) in (".jsonl", ".ndjson"):
        blocks = lambda: (Chunk(path, block, line, "line") for line, block in records.line_blocks(path))  # noqa: E731
        return ResultFile(True, file_model, file_model, blocks)
    data, release = records.mapped(path)
    content = records.decode(data, _Inference | list[msgspec.Raw], path)
    whole = _Inference(content) if isinstance(content, list) else content
    names = [name for name in (whole.model_name, whole.model_key, whole.model_id) if name] or [file_model]
    return _listed(True, names[0], " ".join(dict.fromkeys(names)), path, whole.results, Counter(), release)


def _listed(
    own: bool,
    model: str,
    names: str,
    path: Path,
    results: Sequence[Any],
    counts: Counter[str],
    release: Callable[[], None] = lambda: None,
) -> ResultFile:
    sampled = results[:: len(results) // _SAMPLE_RECORDS + 1]
    sample = Chunk(path, msgspec.json.encode(sampled), 1)
    step = _CHUNK_BYTES * len(sampled) // len(sample.data) + 1
    release()

    def chunks() -> Iterator[Chunk]:
        for at in range(0, len(results), step):
            data = msgspec.json.encode(results[at : at + step])
            release()
            yield Chunk(path, data, at + 1, counts=Counter() if at else counts)

    return ResultFile(own, model, names, chunks, sample)


def read_items(path: Path, wanted: Sequence[str] = ()) -> list[Result]:
    """The items of an inference file, a question file or a folder of them, with any `wanted` fields."""
    if {"sample_id", "gt_answer"} <= field_names(path):
        chunks = _inference(path, "").chunks
        items = [result for chunk in chunks() for result in chunk.decode(_Unanswered)[0]]
        whole = (record for chunk in chunks() for record in chunk.decode(dict[str, Any])[0])
    else:
        files = visible_files(path, "*.json") if path.is_dir() else [path]
        items = _as_results(files)
        whole = (record for file in files for record, _ in read_questions(file, dict[str, Any]))
    for item, record in zip(items, whole, strict=True) if wanted else ():
        item.others = {name: value for name, value in record.items() if column_name(name) in wanted}
    return items


def _as_results(files: Sequence[Path]) -> list[Result]:
    items, numbers = [], Counter[tuple[str, bool]]()
    for file in files:
        dataset = next((part for part in file.parts[-4:] if part in ("brain", "knee")), None)
        for question, _ in read_questions(file):
            volume = question.volume_id, question.slice_num is None
            items.append(as_result(question, numbers[volume], dataset))
            numbers[volume] += 1
    return items


class _Unanswered(Result):
    model_output: Any = None


def _answered(request: Request, truth: Path) -> ResultFile:
    """The references of `truth`, each with its plain answer in place of any that the file holds."""
    if "gt_answer" in field_names(request.answers):
        raise InputError(f"{request.answers} holds its own references. Leave --truth out.")
    if {"task", "question", "answer"} <= field_names(request.answers) and "output" in field_names(truth):
        raise InputError(f"{request.answers} holds the questions, and {truth} the answers. Swap them.")
    tables = list(stream_answers(request.answers))
    frame, items, counts = pl.concat(map(answer_frame, tables)), read_items(truth, request.grouped_by), Counter[str]()
    known = pl.Series([item.sample_id for item in items], dtype=pl.String)
    frame = frame.with_columns(as_in_references(frame["item_id"], known, request, counts))
    refuse_repeats(frame, request.answers, tables[0].unit)
    answers = {item: rest for item, *rest in frame.select("item_id", "output", "reported", "view").iter_rows()}
    unknown = len(answers.keys() - {item.sample_id for item in items})
    if answers and unknown == len(answers):
        raise InputError(f"{request.answers} and {truth} have no id in common. Check both files' ids.")
    for item in items:
        item.model_output, item.reported, view = answers.get(item.sample_id, (None, None, None))
        item.view = records.decode(view.encode(), dict[str, Any], request.answers) if view else item.view
    missing = sum(item.sample_id not in answers and not item.is_repeat for item in items)
    model = answering_model(tables[0]) or request.file_model
    return _listed(False, model, model, truth, items, counts + Counter(missing_ids=missing, unknown_ids=unknown))


def refuse_repeated_ids(request: Request, items: pl.LazyFrame) -> None:
    """Compares hashes first, so that millions of ids are never in memory at once."""
    hashed = pl.col("item_id").hash()
    hashes = items.select(hashed).collect(engine="streaming").to_series().sort()
    if len(suspects := hashes.filter(hashes == hashes.shift(1))):
        rows = items.select("item_id", "line").filter(hashed.is_in(suspects.head(100).implode())).collect()
        path = request.truth or request.answers
        refuse_repeats(
            rows, path, "line" if records.suffix(request.answers) != ".json" and not request.truth else "record"
        )
