"""ReXGroundingCT: a mask for each sentence of a CT report, from the benchmark's own files.

`dataset.json` lists each case's `seg_path` and `findings`. A case's reference and its prediction are 4D NIfTI files
with the finding first, as (finding, i, j, k). In a reference each instance has its own number; in a prediction, above 0
is foreground. `dataset.json` may have several lists of cases, and each list with at least one prediction is scored.

The scores:
- `dice`: the mean over findings. Both masks empty is 100%.
- `hit`: the share of findings with a Dice of 0.1 or more.
- Dice by case: the mean of each case's mean.
- Instance precision, recall and F1: over all findings. Of the predicted 18-connected parts, the 50 largest with 50
  voxels or more count. They match instances one to one, best first, at a Dice of 0.2 or more.
"""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from volgrid.answers import Status
from volgrid.asking.protocols import PUBLISHED
from volgrid.errors import InputError, VolgridError
from volgrid.scoring.masks.findings import SentenceSuite, gather_sentences
from volgrid.scoring.suite import Batch, Grading, Request
from volgrid.scoring.summary import naming
from volgrid.scoring.volume_pairs import Pair, as_published

if TYPE_CHECKING:
    from volgrid.formats.scans.finding_masks import FindingCase


class RexGroundingCt(SentenceSuite):
    """Every `score` loads this file, so its readers and kernels are imported where they are used."""

    name = "rexgroundingct"
    breakdowns = ("category",)

    def grade(self, request: Request, scratch: Path) -> Grading:
        protocol = request.protocol or PUBLISHED
        counts = Counter[str]()
        notes: list[str] = []
        cases = _paired_cases(request, counts, notes)
        scored = as_published(list(cases), counts, notes) if protocol == PUBLISHED else list(cases)
        jobs = [partial(_score_case, cases[pair], pair) for pair in scored]
        gather = partial(gather_sentences, counts=counts, notes=notes)
        return Grading(protocol, request.file_model, jobs, resample_by="case", notes=notes, gather=gather)


def _paired_cases(request: Request, counts: Counter[str], notes: list[str]) -> "dict[Pair, FindingCase]":
    """The cases of those lists in `dataset.json` that have any prediction."""
    from volgrid.formats.scans.finding_masks import read_entries

    entries = [] if request.truth is None else read_entries(_dataset_file(request.truth))
    if not entries:
        raise InputError("Give ReXGroundingCT's dataset.json, or its folder, as --truth.")
    files = _predicted_files(request.answers)
    splits = {entry.split for entry in entries if entry.case in files}
    if not splits:
        raise InputError(
            f"{request.answers} has no file named as a case of {request.truth}, such as {entries[0].case}."
        )
    extra = files.keys() - {entry.case for entry in entries}
    counts["predictions_without_a_reference"] += len(extra)
    notes += naming("Predictions without a reference, which are not scored", sorted(extra))
    chosen = [entry for entry in entries if entry.split in splits]
    return {Pair(entry.case, str(entry.path), files.get(entry.case), None): entry for entry in chosen}


def _dataset_file(path: Path) -> Path:
    return path / "dataset.json" if path.is_dir() else path


def _predicted_files(folder: Path) -> dict[str, str]:
    """By the name of their case."""
    from volgrid.formats.scans.suffixes import split_name, without_companions

    files = without_companions([path for path in folder.glob("[!.]*") if split_name(path)[1]])
    return {split_name(path)[0]: str(path) for path in files}


def _score_case(entry: "FindingCase", pair: Pair) -> Batch:
    from volgrid.formats.scans.finding_masks import finding_volumes
    from volgrid.metrics.masks.leaderboards import finding_scores
    from volgrid.metrics.masks.scores import label_array
    from volgrid.scoring.masks.sentences import NO_CREDIT, SENTENCE_COLUMNS

    columns = SENTENCE_COLUMNS | {"category": pl.String}
    try:
        truths = [label_array(one, pair.truth) for one in finding_volumes(entry.path, len(entry.sentences))]
    except VolgridError as error:
        return Batch(pl.DataFrame([pair.about(None, error)], columns))
    about, predictions = _predicted_volumes(pair, truths)
    rows = []
    for at, (truth, predicted) in enumerate(zip(truths, predictions, strict=True)):
        own = {"item_id": f"{entry.case}:{at}", "sentence": entry.sentences[at], "category": entry.categories[at]}
        scores = finding_scores(truth, predicted, instances=True)
        if about["status"] != Status.READ:
            scores |= NO_CREDIT
        rows.append(about | own | scores)
    return Batch(pl.DataFrame(rows, columns))


def _predicted_volumes(pair: Pair, truths: list[NDArray[Any]]) -> tuple[dict[str, Any], list[NDArray[Any]]]:
    """What describes the case, and a volume for each sentence: zeros if the file is missing or unreadable."""
    from volgrid.formats.scans.finding_masks import finding_volumes

    empty = [np.zeros_like(truths[0])] * len(truths)
    if not pair.predicted:
        return pair.about(Status.NO_ANSWER), empty
    try:
        volumes = finding_volumes(Path(pair.predicted), len(truths), truths[0].shape)
    except VolgridError as error:
        return pair.about(Status.UNREADABLE, error), empty
    return pair.about(Status.READ), volumes
