"""A store's box set against its findings, a mask or another set. An item is one session."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from volgrid.asking.protocols import CORRECTED
from volgrid.errors import InputError
from volgrid.metrics.scores import BOX_SCORES, LESION_SCORES
from volgrid.scoring.suite import Grading, Request, Suite, refuse_other_protocol


@dataclass(frozen=True)
class BoxSetOptions:
    by_label: bool = False
    threshold: float | None = None
    where: Mapping[str, Any] | None = None
    subjects: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise InputError(f"--threshold is a confidence from 0 to 1, not {self.threshold!r}.")


class BoxSetSuite(Suite):
    name = "box-sets"
    options = BoxSetOptions
    takes = ("store",)
    scores = BOX_SCORES | LESION_SCORES
    headline = ("v_score", "v_f1", "v_score_3d")
    listed_by = ("v_f1", "v_f1_3d")
    reads_tables = False
    shows_scan = True

    def grade(self, request: Request, scratch: Path) -> Grading:
        from volgrid.scoring.box_sets.grading import grade_sessions
        from volgrid.scoring.box_sets.sessions import chosen_sessions, read_session

        refuse_other_protocol(request, CORRECTED)
        counts, notes = Counter[str](), list[str]()
        jobs = [
            partial(read_session, str(request.store), key, *_names(request))
            for key in chosen_sessions(request, counts, notes)
        ]
        grading = Grading(CORRECTED, str(request.answers), jobs, resample_by="subject", notes=notes)
        grading.gather = partial(grade_sessions, request, grading, counts)
        return grading


def box_set_names(store: str) -> set[str]:
    import volgrid

    return {name for scan in volgrid.open(store).values() for name in scan.box_sets}


def _names(request: Request) -> tuple[str, str | None]:
    return str(request.answers), None if request.truth is None else str(request.truth)
