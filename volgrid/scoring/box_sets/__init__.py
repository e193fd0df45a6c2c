"""A store's box set against its findings, a mask or another set. An item is one session."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import volgrid
from volgrid.asking.protocols import CORRECTED
from volgrid.errors import InputError
from volgrid.metrics.scores import BOX_SCORES, LESION_SCORES
from volgrid.scoring.box_options import BY_LABEL_HELP
from volgrid.scoring.options import flag
from volgrid.scoring.suite import Grading, Request, Suite, refuse_other_protocol
from volgrid.store.keys import is_part, sequence_of
from volgrid.store.listing import preloaded


@dataclass(frozen=True)
class BoxSetOptions:
    by_label: bool = flag(False, BY_LABEL_HELP)
    threshold: float | None = flag(None, "The confidence from which a box counts. By default the set's.", "P", float)

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"--threshold is a confidence from 0 to 1, not {self.threshold!r}.")


class BoxSetSuite(Suite):
    name = "box-sets"
    options = BoxSetOptions
    takes = ("store", "subset")
    scores = BOX_SCORES | LESION_SCORES
    headline = ("v_score", "v_f1", "v_score_3d")
    listed_by = ("v_f1", "v_f1_3d")
    reads_tables = False
    shows_scan = True

    def grade(self, request: Request, scratch: Path) -> Grading:
        from volgrid.scoring.box_sets.grading import grade_sessions
        from volgrid.scoring.box_sets.sessions import chosen_sessions, session_job

        refuse_other_protocol(request, CORRECTED)
        counts = Counter[str]()
        notes: list[str] = []
        name = str(request.answers)
        truth = None if request.truth is None else str(request.truth)
        sessions = chosen_sessions(request, counts, notes)
        jobs = [session_job(request.opened_store, key, name, truth) for key in sessions]
        grading = Grading(CORRECTED, name, jobs, resample_by="subject", notes=notes)
        grading.gather = partial(grade_sessions, request, grading, counts)
        return grading


def is_box_set_name(name: str, store: str) -> bool:
    """Whether the answers that a user named are a box set of the store, and not a file."""
    path = Path(name)
    if path.is_file() and path.suffix:
        return False  # such as answers.jsonl, which is spared a walk over every scan
    scans = list(preloaded(volgrid.open(store)).values())
    names = {box_set for scan in scans for box_set in scan.box_sets}
    if name in names and path.is_file():
        raise InputError(
            f"{name} is both a file and a box set of {store}. Give the file's full path, or for the box set, add "
            f"--suite {BoxSetSuite.name}."
        )
    if name in names:
        return True
    if path.exists():
        return False
    if any(scan.kind == "mask" and sequence_of(scan.key) == name for scan in scans):
        raise InputError(f"{name} is a mask of {store}. Say how to score it, as with --suite masks.")
    if names and is_part(name):
        raise InputError(f"{name} is neither a file nor a box set of {store}, which has {', '.join(sorted(names))}.")
    return False
