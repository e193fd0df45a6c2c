"""Questions as frames and records for fine-tuning."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from volgrid.answers import Dialect
from volgrid.asking.protocols import checked_protocol
from volgrid.asking.questions.prompting import PROMPTS
from volgrid.asking.questions.question_files import read_whole, write_records
from volgrid.asking.questions.series import shown_series
from volgrid.asking.scan_finder import ScanFinder
from volgrid.asking.turns import Inquiry
from volgrid.asking.wording import Wording
from volgrid.data.splits import split_subjects
from volgrid.errors import InputError
from volgrid.failures import Failures
from volgrid.outputs import replacing_files
from volgrid.store import Scan, StoreLike
from volgrid.store.subset import Subset
from volgrid.supervision.entries import QuestionEntry, read_entries, scan_lookup, subset_test
from volgrid.supervision.record_pictures import RecordPictures
from volgrid.supervision.reframing import Reframing
from volgrid.supervision.targets import example
from volgrid.supervision.tokens import TokenCounter
from volgrid.supervision.trainers import (
    REWARDED,
    TAKE_VOLUMES,
    TRAINERS,
    Lesson,
    check_export,
    pixel_limit,
    records_file,
    register,
    training_record,
    write_split,
)

HELD_OUT_QUESTIONS = "test-questions.jsonl"


@dataclass(slots=True)
class SftWritten:
    """`unsupported` questions rest on frames that are not shown. `unproved` lists those whose target did not read
    back as its answer. Neither kind is written, and each with boxes has a 0 among its level's `v_scores`.

    `held_out` of the `records` are in the test split. `tokens` has the `median` and the `most` in a record, and the
    `most_in_an_answer`, if a processor was named.
    """

    records: int = 0
    frames: int = 0
    unsupported: int = 0
    unproved: list[str] = field(default_factory=list)
    v_scores: dict[str, list[float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    held_out: int = 0
    tokens: dict[str, int] = field(default_factory=dict)

    @property
    def best_v_score(self) -> dict[str, float]:
        """By level: what a model that gave every target exactly would score on the questions as they were asked."""
        return {level: sum(scores) / len(scores) for level, scores in self.v_scores.items()}


def write_sft(
    questions: str | Path,
    store: StoreLike,
    out: str | Path,
    *,
    subjects: Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    trainer: str | None = None,
    dialect: str | Dialect = "tags",
    preset: str | None = None,
    size: int | tuple[int, int] | None = None,
    slices: int | None = None,
    reasoning: bool = False,
    holdout: float = 0.0,
    seed: int = 0,
    processor: str | Path | None = None,
    protocol: str | None = None,
    prompts: str | Path | None = None,
    force: bool = False,
) -> SftWritten:
    """Write `train.jsonl`, `frames/` and `summary.json`. A volume shows at most `slices` frames, spread evenly.

    `trainer` is by default "llama-factory", or "plain" for questions about whole volumes, which go to `volumes/`.
    `holdout` is the share of the store's subjects, picked by `seed`, whose records go to `test.jsonl` and whose
    questions to `test-questions.jsonl`. `processor` names a model to count tokens with. `protocol` and `prompts`
    word the prompt as they do for `volgrid.ask`. `force` replaces files that somebody has made or changed. A question
    that fails gets no record. The others do, and a `FailedCasesError` then names it.
    """
    questions, folder, family = Path(questions), Path(out), Dialect.named(dialect)
    trainer = trainer or ("plain" if _about_volumes(questions) else "llama-factory")
    _check(questions, folder, trainer, holdout)
    check_export(trainer, family)
    most_pixels = pixel_limit(trainer, family)
    finder, prepared = ScanFinder(store), SftWritten()
    is_chosen = subset_test(questions, Subset(subjects, where), finder.store.url)
    inquiry = Inquiry(questions, Wording.load(PROMPTS, prompts), protocol=checked_protocol(protocol), dialect=family)
    counter = None if processor is None else TokenCounter(str(processor), folder)
    pictures, scan_named = RecordPictures(folder, squared=family.scale.padded, force=force), scan_lookup(finder)
    reframing = lru_cache(256)(lambda view, modality: Reframing.of(view, modality, preset, size, slices))
    tested = set(split_subjects(finder.store, {"train": 1 - holdout, "test": holdout}, seed)["test"] if holdout else ())
    notes: dict[str, None] = {}
    failures = Failures()

    def scan_of(entry: QuestionEntry, name: str | None = None) -> Scan:
        name = name or entry.record.scan_name
        scan = scan_named(name)
        if scan is None:
            raise InputError(
                f"{entry.place}: {finder.store.url} has no scan {name!r:.200}. Ingest it, or leave its questions out."
            )
        return scan

    def split_of(entry: QuestionEntry) -> str:
        return "test" if scan_of(entry).key.partition("/")[0] in tested else "train"

    def lesson_of(entry: QuestionEntry) -> Lesson | None:
        scan, is_volume = scan_of(entry), entry.record.slice_num is None
        framing = reframing(entry.view(scan), scan.modality)
        if framing.shown.array and (trainer not in TAKE_VOLUMES or counter):
            raise InputError(
                f"{entry.place} shows a whole volume, and not images. Give --format {' or '.join(TAKE_VOLUMES)}, "
                "and no --processor."
            )
        if most_pixels and (fitted := framing.within(most_pixels, family)) != framing:
            framing, notes[_SHRUNK] = fitted, None
        prompt, boxes, target, v_score, proved = example(entry, framing, family, inquiry, reasoning=reasoning)
        if framing.shown != framing.asked:
            notes[_REFRAMED] = None
        images = []
        if target is not None and proved:
            for series in shown_series(scan.key, entry.record.prior, entry.record.sequences):
                images += pictures.of(scan, framing.shown, scan_of(entry, series.key))
        if v_score is not None:
            prepared.v_scores.setdefault("volume" if is_volume else "image", []).append(v_score)
        if target is None:
            prepared.unsupported += 1
        elif not proved:
            prepared.unproved.append(entry.place)
        else:
            item_id = entry.record.sample_id or entry.place
            sides = framing.shown.volume_size[: entry.record.ndim]
            return Lesson(item_id, prompt, images, target, boxes, sides, family.name, entry.record.prior is not None)
        return None

    def lesson_for(split: str, entry: QuestionEntry) -> Lesson | None:
        with failures.case(entry.place):
            return lesson_of(entry) if split_of(entry) == split else None
        return None

    def is_held_out(entry: QuestionEntry) -> bool:
        with failures.case(entry.place):
            return is_chosen(entry) and entry.place not in failures.errors and split_of(entry) == "test"
        return False

    def records(split: str) -> Iterator[Any]:
        before = prepared.records
        for entry in filter(is_chosen, read_entries(questions)):
            if trainer in REWARDED and entry.record.task != "localization":
                notes["Only localization questions have boxes to reward, so the others were left out."] = None
            elif lesson := lesson_for(split, entry):
                prepared.records += 1
                prepared.held_out += split == "test"
                if counter:
                    counter.add(lesson, answered=trainer not in REWARDED)
                yield training_record(trainer, folder, lesson)
        if prepared.records == before:
            failures.raise_first()
            remedy = "or choose another --holdout or --seed" if holdout else "or show more slices"
            raise InputError(f"No question of {questions} makes a record to {split} on. Check the file, {remedy}.")

    splits = ("train", "test") if holdout else ("train",)
    settings: dict[str, Any] = {
        "format": trainer,
        "dialect": family.name,
        "preset": preset,
        "size": size,
        "slices": slices,
    }
    settings |= {"reasoning": reasoning, "holdout": holdout, "seed": seed, "processor": processor and str(processor)}
    # The records change together, or a new training split could stand beside an old test split.
    with replacing_files(folder, "sft", force=force) as draft:
        for split in splits:
            draft.remove(records_file(trainer, split))
            write_split(draft.file(records_file(trainer, split)), records(split))
        if holdout:
            both = zip(read_entries(questions), read_whole(questions), strict=True)
            draft.remove(HELD_OUT_QUESTIONS)
            write_records(draft.file(HELD_OUT_QUESTIONS), (whole for entry, whole in both if is_held_out(entry)))
        register(trainer, draft, splits)
        prepared.frames, prepared.tokens = len(pictures.written), counter.counts() if counter else {}
        prepared.notes = list(notes)
        told = ("records", "held_out", "frames", "unsupported", "unproved", "best_v_score", "tokens")
        summary = settings | {name: getattr(prepared, name) for name in told} | {"test_subjects": sorted(tested)}
        draft.file("summary.json").write_text(json.dumps(summary, indent=2) + "\n")
    failures.raise_all(prepared)
    return prepared


_REFRAMED = (
    "`volgrid ask` shows the questions' own frames, which differ from these. To test on what is trained on, give "
    "the preset, size and slices to `volgrid questions` instead."
)
_SHRUNK = "Frames were shrunk to 512² pixels with their boxes, since LLaMA-Factory would shrink them without."


def _about_volumes(questions: Path) -> bool:
    return any("array" in (entry.record.view or ()) for entry in islice(read_entries(questions), 1))


def _check(questions: Path, folder: Path, trainer: str, holdout: float) -> None:
    if trainer not in TRAINERS:
        raise InputError(f"There is no format {trainer!r}. Choose from {', '.join(TRAINERS)}.")
    if not 0 <= holdout < 1:
        raise InputError(f"The share of subjects to hold out is from 0 to under 1, such as 0.2, not {holdout}.")
    written = [records_file(trainer, "train")]
    if holdout:
        written += [records_file(trainer, "test"), HELD_OUT_QUESTIONS]
    if questions.resolve() in [(folder / name).resolve() for name in written]:
        raise InputError(f"The records would replace {questions}. Give another folder to write to.")
    if not holdout and (folder / HELD_OUT_QUESTIONS).exists():
        raise InputError(
            f"{folder} holds the test files of an earlier split, and these records would train on its test subjects. "
            "Give --holdout again, or another folder to write to."
        )
