"""The scans that questions are made from, each with its view and what is known of its frames."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.asking.questions.records import PRESET
from volgrid.errors import InputError
from volgrid.failures import Failures
from volgrid.geometry import View
from volgrid.geometry.display import Midline
from volgrid.render import preset
from volgrid.render.series import require_one_view
from volgrid.store import Scan, Session, Store
from volgrid.store.keys import sequence_of, session_of, subject_of
from volgrid.store.subset import Subset
from volgrid.supervision.cases import ShownFindings
from volgrid.supervision.tissue import shows_tissue

NOT_SHOWN = "with findings that the chosen frames do not show"
LACKS_A_SEQUENCE = "of a visit that lacks one of --sequences"
_MOST_NAMED = 12
_FASTMRI_NAME = re.compile(r"file(?:(_brain_\w+)|\d+)")


class PriorVisit(NamedTuple):
    """What a question about change has besides. `changes` are the kinds of change that the masks can tell of."""

    key: str
    days: int | None
    changes: tuple[str, ...]
    later_lesions: ShownFindings | None


class QuestionSource(NamedTuple):
    """With a `prior`, the `case` holds what has changed since."""

    key: str
    volume_id: str
    domain: str | None
    modality: str | None
    case: ShownFindings
    midline: Midline
    tissue: NDArray[np.bool_] | None
    """Whether each frame shows tissue, if frames without a finding may be asked about."""
    sequences: Sequence[str] = ()
    prior: PriorVisit | None = None


@dataclass(frozen=True)
class SourceFinder:
    """The arguments of `write_questions` that choose and frame the scans. It counts the scans that it passes over."""

    store: Store
    patterns: Sequence[str]
    subset: Subset
    sequences: Sequence[str]
    view: Callable[[Scan], View] | None
    domain: str | None
    midline: Midline
    asks_about_images: bool
    passed_over: Counter[str] = field(default_factory=Counter)
    failures: Failures = field(default_factory=Failures)

    def chosen_keys(self) -> list[str]:
        for pattern in self.patterns:
            if not any(_is_under(key, pattern) for key in self.store):
                raise InputError(
                    f"{self.store.url} has no scan that fits {pattern!r}. Give --keys once for each pattern."
                )
        stored = {sequence_of(key) for key in self.store}
        for name in self.sequences:
            if name not in stored:
                some = ", ".join(sorted(stored)[:_MOST_NAMED])
                raise InputError(f"{self.store.url} has no sequence {name!r}. Give --sequences such as: {some}.")
            if self.sequences.count(name) > 1:
                raise InputError(f"--sequences has {name!r} twice. Give it once.")
        keys = self.subset.keys(self.store)
        if self.patterns:
            keys = [key for key in keys if any(_is_under(key, pattern) for pattern in self.patterns)]
        return keys

    def annotated(self) -> Iterator[QuestionSource]:
        """Each chosen image that has annotations. With `sequences`, one for each session."""
        keys = self.chosen_keys()
        if self.sequences:
            keys = self._one_for_each_session(keys)
        for key in keys:
            source = None
            with self.failures.case(key):
                source = self._annotated(self.store[key])
            if source:
                yield source

    def view_of(self, scan: Scan) -> View:
        """A fastMRI file is stored upside down, and is shown as in the benchmark."""
        is_fastmri = scan.format == "fastMRI"
        try:
            view = self.view(scan) if self.view else _default_view(scan)
        except InputError as error:
            raise InputError(f"{scan.key}: {error}") from None
        return view.replace(flips=(True, False)) if is_fastmri and not view.array else view

    def source(self, scan: Scan, case: ShownFindings, prior: PriorVisit | None = None) -> QuestionSource:
        """A fastMRI file is named as in the benchmark."""
        volume_id, domain = scan.key, self.domain
        named = _FASTMRI_NAME.fullmatch(subject_of(scan.key)) if scan.format == "fastMRI" else None
        if named:
            volume_id = named[0]
            domain = domain or ("brain" if named[1] else "knee")
        may_ask_of_clear_frames = self.asks_about_images and not (case.unplaced or case.view.array)
        tissue = shows_tissue(scan, case.view) if may_ask_of_clear_frames else None
        return QuestionSource(
            scan.key, volume_id, domain, scan.modality, case, self.midline, tissue, self.sequences, prior
        )

    def has_sequences(self, session: Session) -> bool:
        return all(name in session for name in self.sequences)

    def require_showable(self, scan: Scan, session: Session) -> None:
        """That the session's `sequences` can be shown through a view of the scan."""
        for name in self.sequences:
            if session[name].kind != "image":
                raise InputError(f"{session[name].key} is a mask, and would give the answer away. Check --sequences.")
            require_one_view(scan, session[name])

    def _annotated(self, scan: Scan) -> QuestionSource | None:
        if scan.kind != "image":
            return None
        if not scan.reviewed:
            self.passed_over["without annotations"] += 1
            return None
        if self.sequences:
            session = self.store[session_of(scan.key)]
            if not self.has_sequences(session):
                self.passed_over[LACKS_A_SEQUENCE] += 1
                return None
            self.require_showable(scan, session)
        case = ShownFindings.of(self.store, scan, self.view_of(scan), self.midline)
        has_places = any(finding.place for finding in scan.findings)
        if has_places and not len(case.boxes) and not case.unplaced:
            self.passed_over[NOT_SHOWN] += 1
            return None
        return self.source(scan, case)

    def _one_for_each_session(self, keys: list[str]) -> list[str]:
        """The first of its `sequences` that has annotations."""
        chosen = set(keys)
        firsts = []
        for session in dict.fromkeys(map(session_of, keys)):
            with self.failures.case(session):
                scans = [self.store[key] for name in self.sequences if (key := f"{session}/{name}") in chosen]
                reviewed = [scan for scan in scans if scan.reviewed and scan.kind == "image"]
                _require_same_findings(reviewed)
                firsts += [scan.key for scan in (reviewed or scans)[:1]]
        return firsts


def _default_view(scan: Scan) -> View:
    return preset(PRESET, scan) if scan.format == "fastMRI" else View.of(scan.grid)


def _require_same_findings(scans: Sequence[Scan]) -> None:
    """Or the references of one would lack what another series plainly shows."""
    for scan in scans[1:]:
        if set(scan.findings) != set(scans[0].findings):
            raise InputError(
                f"{scans[0].key} and {scan.key} have different findings. Say whose are asked for, as in "
                f"--keys '*/*/{sequence_of(scans[0].key)}'."
            )


def _is_under(key: str, pattern: str) -> bool:
    """Whether the pattern fits the key, or its subject or its session."""
    return fnmatchcase(f"{key}/", f"{pattern.rstrip('/')}/*")
