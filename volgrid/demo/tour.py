"""Every step on the phantom cohort: scans, store, frames, questions, answers, runs and the report."""

from collections.abc import Callable
from pathlib import Path

import volgrid
from volgrid.ask_and_score import score
from volgrid.demo.cohort import make_store
from volgrid.demo.simulation import MODELS, write_answers
from volgrid.errors import InputError
from volgrid.geometry import View
from volgrid.render import write
from volgrid.report import write_report
from volgrid.runs import Run
from volgrid.supervision import write_questions

REPORT = "report.html"
_MARK = ".volgrid-demo"
_SHOWN = "sub-01/visit-1/FLAIR"
_SUBJECTS = 4


def tour(out: Path, tell: Callable[[str], None], *, force: bool = False) -> list[Run]:
    """Writes everything under `out`, telling of each step. Run again, it renews its own files and leaves any others."""
    _claim(out)
    tell("Making a cohort of synthetic heads.")
    store = volgrid.open(folder := make_store(out, _SUBJECTS, force=force))
    tell(f"1. Ingested {len(store)} scans of {len(store.subjects)} subjects from {out / 'scans'} into {folder}")

    scan = store[_SHOWN]
    written = write(scan, View.of(scan.grid, size=384), out / "frames", boxes=scan.boxes, gif=True, force=force)
    tell(f"2. Rendered {_SHOWN} with its boxes as {len(written)} frames and a GIF in {out / 'frames'}")

    questions = out / "questions.jsonl"
    made = write_questions(folder, questions, keys=[f"sub-0[1-{_SUBJECTS}]"], force=force)
    tell(f"3. Made {made.questions.total()} questions from the annotations in {questions}")

    answers = [out / "answers" / f"{model.name}.jsonl" for model in MODELS]
    for model, path in zip(MODELS, answers, strict=True):
        write_answers(questions, path, model, force=force)
    dialects = " and ".join(model.dialect for model in MODELS)
    tell(f"4. Simulated two sets of answers, in the {dialects} dialects, in {out / 'answers'}. No model was run")

    runs = [
        score(
            path,
            out / "runs" / model.name,
            truth=questions,
            dialect=model.dialect,
            store=folder,
            track_scores=True,
            force=force,
        )
        for model, path in zip(MODELS, answers, strict=True)
    ]
    tell(f"5. Scored them into {out / 'runs'}")

    write_report(
        runs, out / REPORT, store=folder, examples=20, title="Two simulated models on a phantom cohort", force=force
    )
    tell(f"6. Wrote the report, {out / REPORT}")
    return runs


def _claim(out: Path) -> None:
    if out.exists() and not (out / _MARK).is_file() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not a demo's folder, so it is left alone. Give a new or empty --out.")
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARK).write_text("`volgrid demo` made this folder, and writes its files here again when rerun.\n")
