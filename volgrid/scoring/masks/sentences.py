"""Pairs the sentences of a store's findings with their predictions, and scores them."""

import re
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from volgrid.answers import Status
from volgrid.errors import InputError, VolgridError
from volgrid.formats.scans.finding_masks import FORMAT
from volgrid.metrics.masks.leaderboards import finding_scores
from volgrid.metrics.masks.scores import volumes
from volgrid.scoring.masks.columns import COUNTS
from volgrid.scoring.reading_ahead import Job
from volgrid.scoring.suite import Batch, Request
from volgrid.scoring.summary import naming
from volgrid.scoring.training_subjects import training_cases
from volgrid.scoring.volume_pairs import ABOUT, Pair, chosen_cases, read_options
from volgrid.store import Session, Store
from volgrid.store.findings import Described, described_masks
from volgrid.store.keys import sequence_of, session_of

SENTENCE_COLUMNS: dict[str, Any] = {
    "item_id": pl.String,
    **ABOUT,
    "sentence": pl.String,
    "dice": pl.Float64,
    "hit": pl.Boolean,
    **COUNTS,
    "truth_voxels": pl.Int64,
    "predicted_voxels": pl.Int64,
}
NO_CREDIT = {"dice": 0.0, "hit": False}
_COLUMNS: dict[str, Any] = {
    **SENTENCE_COLUMNS,
    "label": pl.String,
    "values": pl.List(pl.Int64),
    "binary": pl.Boolean,
    "truth_ml": pl.Float64,
    "predicted_ml": pl.Float64,
}


def store_jobs(request: Request, counts: Counter[str], notes: list[str]) -> list[Job]:
    """A prediction is a mask called `answers`, or that and a number, which has the finding's sentence."""
    if not request.store:
        raise InputError("The findings suite scores a store. Give --store, and the name that predict was given.")
    read_options(request)  # which refuses those that are for files
    store = request.opened_store
    predictions = _predictions(store, str(request.answers))
    chosen = _chosen_sessions(store, request)
    trained_on = training_cases(chosen, predictions, request, counts, notes)
    jobs: list[Job] = []
    unpaired = []
    for name in chosen:
        if name in trained_on:
            continue
        session = store[name]
        predicted = [scan for scan in session.values() if scan.key in predictions[name]]
        by_sentence = {text: scan.key for scan in predicted for text in scan.sentences.values()}
        findings = _findings(session, request.truth)
        for finding in findings:
            pair = Pair(name, finding.key, by_sentence.get(finding.text), store)
            jobs.append(pair.job(partial(_score_finding, finding, pair, request.options.resample)))
        asked = {finding.text for finding in findings}
        unpaired += [key for text, key in by_sentence.items() if text not in asked]
    if not jobs:
        raise InputError("No chosen session has a finding with a mask and a sentence. Name their masks with --truth.")
    counts["predictions_without_a_reference"] += len(unpaired)
    notes += naming("Predictions whose sentence no finding of their session has, which are not scored", unpaired)
    return jobs


def _predictions(store: Store, name: str) -> defaultdict[str, list[str]]:
    """Their keys, by session."""
    numbered_name = re.compile(rf"{re.escape(name)}(_\d+)?")
    predictions = defaultdict[str, list[str]](list)
    for key in store:
        if numbered_name.fullmatch(sequence_of(key)):
            predictions[session_of(key)].append(key)
    if not predictions:
        raise InputError(f"{store.url} has no mask called {name} or {name}_1. Check the name.")
    return predictions


def _chosen_sessions(store: Store, request: Request) -> list[str]:
    """A session is chosen if any of its scans is, so each is represented by a matching scan where it has one."""
    matching = set(store.select(**request.subset.where or {}))
    matching_last = sorted(store, key=lambda key: key in matching)
    return chosen_cases({session_of(key): key for key in matching_last}, request)


def _findings(session: Session, truth: Path | None) -> list[Described]:
    """Those of the mask that `truth` names, or else those of the session's images."""
    if truth is None:
        owners = [scan for scan in session.values() if scan.kind == "image"]
    elif str(truth) in session:
        owners = [session[str(truth)]]
    else:
        owners = []
    return described_masks(finding for scan in owners for finding in scan.findings)


def _score_finding(finding: Described, pair: Pair, may_resample: bool) -> Batch:
    own = {"item_id": f"{finding.key}:{finding.values[0]}", "sentence": finding.text, "label": finding.label}
    try:
        truth = pair.labelled(pair.truth)
    except VolgridError as error:
        return Batch(pl.DataFrame([own | pair.about(None, error)], _COLUMNS))
    about, predicted = pair.prediction(truth, may_resample)
    assert pair.store is not None
    numbers_instances = len(finding.values) > 1 or pair.store[pair.truth].format == FORMAT
    only_the_finding = truth.voxels * np.isin(truth.voxels, finding.values)
    scores = finding_scores(only_the_finding, predicted, instances=numbers_instances)
    scores |= volumes(scores["truth_voxels"], scores["predicted_voxels"], truth.grid)
    if about["status"] != Status.READ:
        scores |= NO_CREDIT
    row = own | about | scores | {"values": finding.values, "binary": True}
    return Batch(pl.DataFrame([row], _COLUMNS).fill_nan(None))
