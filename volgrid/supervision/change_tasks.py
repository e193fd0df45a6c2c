"""The questions about what changed between two visits. A question's wording never depends on its answer."""

from collections.abc import Iterator, Sequence

import numpy as np

from volgrid.asking.questions.records import ANY_CHANGE
from volgrid.supervision.cases import ShownFindings
from volgrid.supervision.tasks import Locating, QuestionDraft, box_draft, box_request, concluded
from volgrid.supervision.traces import describe

# What is asked of one lesion, and of several.
_WORDS = {
    ANY_CHANGE: ("is new, or has grown, shrunk or resolved", "are new, or have grown, shrunk or resolved"),
    "new": ("is new", "are new"),
    "grown": ("has grown", "have grown"),
    "shrunk": ("has shrunk", "have shrunk"),
    "resolved": ("has resolved", "have resolved"),
}
_SINCE = "since the earlier visit"


class ChangeAsker:
    """As `Asker`, for findings that are changes. It asks whether there are any, how many, and where."""

    principal = None

    def __init__(
        self, whole: ShownFindings, frame: int, changes: Sequence[str], locating: Locating, rng: np.random.Generator
    ) -> None:
        """`frame` is the one shown of the volume, or 0 for all. `changes` are the kinds that can be asked about."""
        self._case = whole.image(frame) if frame else whole
        self._is_image = frame > 0
        self._noun = "image" if frame else "scan"
        self._locating = locating
        self._changes = self._for_an_image(changes, whole, rng) if frame else changes
        self.names = self._case.box_names

    def drafts(self, task: str) -> Iterator[QuestionDraft]:
        ask = {"detection": self._whether, "counting": self._how_many, "localization": self._where}.get(task)
        if ask is None:
            return
        for change in self._changes:
            for draft in ask(change, self._only(change)):
                yield draft._replace(kind=f"{change} {draft.kind}", change=change)

    def _whether(self, change: str, case: ShownFindings) -> Iterator[QuestionDraft]:
        question = f"Is there a lesion in this {self._noun} that {_WORDS[change][0]} {_SINCE}?"
        yield self._closed("whether", question, "Yes" if len(case.boxes) else "No", change, case)

    def _how_many(self, change: str, case: ShownFindings) -> Iterator[QuestionDraft]:
        question = f"How many lesions in this {self._noun} {_WORDS[change][1]} {_SINCE}?"
        if not self._is_image:
            question += " One that spans several frames counts once."
        yield self._closed("how many", question, str(case.lesion_count), change, case)

    def _where(self, change: str, case: ShownFindings) -> Iterator[QuestionDraft]:
        for ndim in self._locating.ndims_for(case, self._is_image):
            how = box_request(ndim, self._is_image)
            question = f"Mark every lesion in this {self._noun} that {_WORDS[change][0]} {_SINCE}, with {how}."
            yield box_draft(question, case, ndim)._replace(reasoning=_account(change, case))

    def _closed(self, kind: str, question: str, answer: str, change: str, case: ShownFindings) -> QuestionDraft:
        return QuestionDraft(kind, "closed_ended", question, answer, concluded(_account(change, case), answer), case)

    def _only(self, change: str) -> ShownFindings:
        if change == ANY_CHANGE:
            return self._case
        return self._case.where(np.asarray(self._case.boxes.label) == change)

    def _for_an_image(self, changes: Sequence[str], whole: ShownFindings, rng: np.random.Generator) -> list[str]:
        """Any change, and one kind: one that the image shows, or else one of its scan's, so that yes and no balance."""
        kinds = [change for change in changes if change != ANY_CHANGE]
        in_image = [kind for kind in kinds if kind in self._case.box_names]
        in_scan = [kind for kind in kinds if kind in whole.box_names]
        candidates = in_image or in_scan or kinds
        asked = [ANY_CHANGE] if ANY_CHANGE in changes else []
        if candidates:
            asked.append(candidates[rng.integers(len(candidates))])
        return asked


def _account(change: str, case: ShownFindings) -> str:
    return describe(case) if len(case.boxes) else f"No lesion {_WORDS[change][0]}."
