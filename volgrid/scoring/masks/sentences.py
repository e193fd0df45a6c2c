"""Pairs each sentence's reference with its prediction, and scores them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import volgrid
from volgrid.answers import Status
from volgrid.asking.protocols import PUBLISHED
from volgrid.errors import InputError, VolgridError
from volgrid.formats.scans.finding_masks import FORMAT, FindingCase, finding_volumes, read_entries
from volgrid.formats.scans.suffixes import split_name, without_companions
from volgrid.metrics.masks.leaderboards import finding_scores
from volgrid.metrics.masks.scores import label_array, volumes
from volgrid.scoring.masks.grading import COUNTS
from volgrid.scoring.suite import Batch, Request
from volgrid.scoring.summary import naming
from volgrid.scoring.training_subjects import training_cases
from volgrid.scoring.volume_pairs import ABOUT, Pair, as_published, chosen_cases, read_options
from volgrid.store.findings import Described, described_masks
from volgrid.store.keys import sequence_of, session_of

Jobs = list[Callable[[], Batch]]
_COLUMNS: dict[str, Any] = {"item_id": pl.String, **ABOUT, "sentence": pl.String, "dice": pl.Float64, "hit": pl.Boolean}
_COLUMNS |= COUNTS | {"truth_voxels": pl.Int64, "predicted_voxels": pl.Int64}
_FILE_COLUMNS = _COLUMNS | {"category": pl.String}
_STORE_COLUMNS: dict[str, Any] = _COLUMNS | {"label": pl.String, "values": pl.List(pl.Int64), "binary": pl.Boolean}
_STORE_COLUMNS |= dict.fromkeys(("truth_ml", "predicted_ml"), pl.Float64)
_NO_CREDIT = {"dice": 0.0, "hit": False}


def file_jobs(request: Request, protocol: str, counts: Counter[str], notes: list[str]) -> Jobs:
    """Of the lists in `dataset.json` that have any prediction."""
    if request.truth is None or not (entries := read_entries(_dataset_file(request.truth))):
        raise InputError("Give ReXGroundingCT's dataset.json, or its folder, as --truth.")
    files = without_companions([path for path in request.answers.glob("[!.]*") if split_name(path)[1]])
    given = {split_name(path)[0]: str(path) for path in files}
    if not (splits := {entry.split for entry in entries if entry.case in given}):
        raise InputError(
            f"{request.answers} has no file named as a case of {request.truth}, such as {entries[0].case}."
        )
    extra, entries = given.keys() - {one.case for one in entries}, [one for one in entries if one.split in splits]
    counts["predictions_without_a_reference"] += len(extra)
    notes += naming("Predictions without a reference, which are not scored", sorted(extra))
    pairs = {Pair(entry.case, str(entry.path), given.get(entry.case), None): entry for entry in entries}
    scored = as_published(list(pairs), counts, notes) if protocol == PUBLISHED else pairs
    return [partial(_score_files, pairs[pair], pair) for pair in scored]


def store_jobs(request: Request, protocol: str, counts: Counter[str], notes: list[str]) -> Jobs:
    """A prediction is a mask called `answers`, or that and a number, which has the finding's sentence."""
    if not request.store:
        raise InputError("The findings suite scores a store. Give --store, and the name that predict was given.")
    read_options(request)  # which refuses those that are for files
    store, jobs, unpaired = volgrid.open(request.store), list[Callable[[], Batch]](), list[str]()
    is_predicted = re.compile(rf"{re.escape(str(request.answers))}(_\d+)?").fullmatch
    if not any(is_predicted(key.rpartition("/")[2]) for key in store):
        raise InputError(f"{store.url} has no mask called {request.answers} or {request.answers}_1. Check the name.")
    matching = set(store.select(**request.options.where or {}))  # a session is chosen if any of its scans is
    chosen = chosen_cases({session_of(key): key for key in sorted(store, key=matching.__contains__)}, request)
    predictions = defaultdict[str, list[str]](list)
    for key in store:
        if is_predicted(sequence_of(key)):
            predictions[session_of(key)].append(key)
    trained_on = training_cases(chosen, predictions, request, counts, notes)
    for name in chosen:
        if name in trained_on:
            continue
        session = store[name]
        predicted = [scan for sequence, scan in session.items() if is_predicted(sequence)]
        given = {text: scan.key for scan in predicted for text in scan.sentences.values()}
        owners = [session[str(request.truth)]] if request.truth and str(request.truth) in session else []
        owners = owners if request.truth else [scan for scan in session.values() if scan.kind == "image"]
        findings = described_masks(one for scan in owners for one in scan.findings)
        for one in findings:
            jobs.append(partial(_score_stored, one, Pair(name, one.key, given.get(one.text), request.store), request))
        unpaired += [key for text, key in given.items() if text not in {one.text for one in findings}]
    if not jobs:
        raise InputError("No chosen session has a finding with a mask and a sentence. Name their masks with --truth.")
    counts["predictions_without_a_reference"] += len(unpaired)
    notes += naming("Predictions whose sentence no finding of their session has, which are not scored", unpaired)
    return jobs


def _dataset_file(path: Path) -> Path:
    return path / "dataset.json" if path.is_dir() else path


def _score_files(entry: FindingCase, pair: Pair) -> Batch:
    try:
        truths = [label_array(one, pair.truth) for one in finding_volumes(entry.path, len(entry.sentences))]
    except VolgridError as error:
        return Batch(pl.DataFrame([pair.about(None, error)], _FILE_COLUMNS))
    about, given = pair.about(Status.NO_ANSWER), [np.zeros_like(truths[0])] * len(truths)
    try:
        if pair.predicted:
            volumes = finding_volumes(Path(pair.predicted), len(truths), truths[0].shape)
            about, given = pair.about(Status.READ), volumes
    except VolgridError as error:
        about = pair.about(Status.UNREADABLE, error)
    rows = []
    for at, (truth, predicted) in enumerate(zip(truths, given, strict=True)):
        own = {"item_id": f"{entry.case}:{at}", "sentence": entry.sentences[at], "category": entry.categories[at]}
        scores = finding_scores(truth, predicted, instances=True)
        rows.append(about | own | scores | ({} if about["status"] == Status.READ else _NO_CREDIT))
    return Batch(pl.DataFrame(rows, _FILE_COLUMNS))


def _score_stored(finding: Described, pair: Pair, request: Request) -> Batch:
    own = {"item_id": f"{finding.key}:{finding.values[0]}", "sentence": finding.text, "label": finding.label}
    try:
        truth = pair.labelled(pair.truth)
    except VolgridError as error:
        return Batch(pl.DataFrame([own | pair.about(None, error)], _STORE_COLUMNS))
    about, predicted = pair.prediction(truth, request.options.resample)
    instances = len(finding.values) > 1 or volgrid.open(str(pair.store))[pair.truth].format == FORMAT
    scores = finding_scores(truth.voxels * np.isin(truth.voxels, finding.values), predicted, instances=instances)
    scores |= volumes(scores["truth_voxels"], scores["predicted_voxels"], truth.grid)
    scores |= {} if about["status"] == Status.READ else _NO_CREDIT
    row = own | about | scores | {"values": finding.values, "binary": True}
    return Batch(pl.DataFrame([row], _STORE_COLUMNS).fill_nan(None))
