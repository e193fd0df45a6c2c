"""Anyone's generated questions, tested against a store's annotations.

A claim is wrong in these cases:
- `box`: a box is over a pixel from every annotated one, or a localization answer leaves one out.
- `frame`: a box fits only on another frame, or a sentence names a frame without that finding. If most boxes are off by
  the same number of frames, that number is reported.
- `label`: a label, a chosen option or a yes or no contradicts the annotations.
- `side`: no box of that finding reaches the patient's, or the image's, left or right as said.
- `count`: the number differs. Where the wording does not say what is counted, the number of lesions, of labels or of
  boxes is accepted.

Text is read by patterns, with the store's labels as the vocabulary. Synonyms are not recognised, and sentences that
deny, compare or suppose are passed over, so a clean check does not prove free text right. Claims that the annotations
cannot settle, such as the patient's side in a fastMRI scan, are counted under "cannot tell". Questions about change are
counted, and not tested.

For a record without `key` and `view`, the scan is found by `volume_id`, and the frames are those of the `sgmri-vqa`
preset.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from volgrid.asking.scan_finder import ScanFinder
from volgrid.errors import DamageError, InputError
from volgrid.store import StoreLike
from volgrid.store.subset import Subset
from volgrid.supervision.box_checks import box_checks
from volgrid.supervision.cases import ShownFindings
from volgrid.supervision.claims import ClaimReader
from volgrid.supervision.entries import QuestionEntry, read_entries, scan_lookup, subset_test
from volgrid.supervision.names import name_of
from volgrid.supervision.text_checks import ClaimCheck, word_checks

KINDS = ("side", "count", "label", "frame", "box")


@dataclass(frozen=True, slots=True)
class Problem:
    """`kind` is one of `KINDS`, or "scan" where there is nothing to test the question against."""

    place: str
    sample_id: str | None
    volume_id: str
    kind: str
    message: str


@dataclass(slots=True)
class QuestionCheckup:
    """Claims are counted by kind: those that `hold`, and those that the annotations leave `undecided`."""

    questions: int = 0
    hold: Counter[str] = field(default_factory=Counter)
    undecided: Counter[str] = field(default_factory=Counter)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check_questions(
    store: StoreLike,
    questions: str | Path,
    *,
    subjects: Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
) -> QuestionCheckup:
    """Test the sides, counts, labels, frames and boxes in a question file, or in a folder of them."""
    finder = ScanFinder(store)
    checker = _Checker(finder)
    checkup = QuestionCheckup()
    shifts = Counter[int]()
    about_change = 0
    is_chosen = subset_test(Path(questions), Subset(subjects, where), finder.store.url)
    for entry in filter(is_chosen, read_entries(Path(questions))):
        checkup.questions += 1
        if entry.record.prior:
            about_change += 1
            continue
        for kind, fault, shift in checker.checks(entry):
            if fault:
                checkup.problems.append(
                    Problem(entry.place, entry.record.sample_id, entry.record.volume_id, kind, fault)
                )
                shifts.update([shift] if shift else [])
            else:
                (checkup.undecided if fault is None else checkup.hold)[kind] += 1
    if checkup.questions == sum(problem.kind == "scan" for problem in checkup.problems):
        raise InputError(
            f"No question of {questions} is about an annotated scan of {finder.store.url}. Check both paths."
        )
    if about_change:
        checkup.notes.append(f"{about_change:,} questions are about change, which no scan's findings can test.")
    for shift, count in shifts.most_common(1):
        if count > 1 and count > shifts.total() / 2:
            checkup.notes.append(
                f"{count:,} of the {shifts.total():,} boxes on a wrong frame fit if {shift:+} is added to it. "
                "Frames and slice_num count from 1, and fastMRI+'s slices from 0."
            )
    return checkup


class _Checker:
    def __init__(self, finder: ScanFinder) -> None:
        names = set[str]()
        for key in finder.store:
            with suppress(DamageError):  # each question about that scan says so
                names.update(finding.label for finding in finder.store[key].findings)
        self._reader = ClaimReader(map(name_of, sorted(names)))
        self._scan, self._case = scan_lookup(finder), lru_cache(256)(partial(ShownFindings.of, finder.store))

    def checks(self, entry: QuestionEntry) -> list[ClaimCheck]:
        try:
            return list(self._checks(entry))
        except DamageError as error:
            return [ClaimCheck("scan", str(error))]
        except InputError as error:
            return [ClaimCheck("box", str(error).removeprefix(f"{entry.place}: "))]

    def _checks(self, entry: QuestionEntry) -> Iterator[ClaimCheck]:
        name, number = entry.record.scan_name, entry.record.slice_num
        if (scan := self._scan(name)) is None or not scan.reviewed:
            yield ClaimCheck("scan", f"{name} is not in the store." if scan is None else f"{name} has no annotations.")
            return
        try:
            view = entry.view(scan)
        except InputError as error:
            yield ClaimCheck("frame", str(error).removeprefix(f"{entry.place}: "))
            return
        frame = 0 if number is None else view.slices[0] + 1
        if number is not None and number != frame:
            yield ClaimCheck("frame", f"slice_num is {number}, but the view shows number {frame}.")
        whole = self._case(scan, view.replace(slices=range(view.shape[0])) if frame else view, entry.record.midline)
        yield from box_checks(entry, whole, frame, self._reader)
        yield from word_checks(entry, whole.image(frame) if frame else whole, self._reader)
