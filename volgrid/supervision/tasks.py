"""The questions of each task about one case. A question's wording never depends on its answer."""

from collections.abc import Iterator, Sequence
from string import Template
from typing import NamedTuple

import numpy as np

from volgrid.answers import DIALECTS
from volgrid.asking.questions.records import CLOSED_TYPES, LETTERS
from volgrid.supervision.cases import ShownFindings
from volgrid.supervision.options import OptionSampler
from volgrid.supervision.traces import NOTHING, describe

TEMPLATE = "Locate this finding: $sentence"
_OPTIONS = 4
_SIDE_OPTIONS = {"left": "The patient's left", "right": "The patient's right", "both": "Both sides"}


class QuestionDraft(NamedTuple):
    """`case` holds the boxes that the answer rests on, and `kind` is the question without what it names."""

    kind: str
    type: str
    question: str
    answer: str
    reasoning: str
    case: ShownFindings
    choices: list[str] | None = None
    ndim: int | None = None
    """Of the boxes that it asks for."""
    sentence: str | None = None
    change: str | None = None

    @property
    def meaning(self) -> str | None:
        """The answer, whatever letters its options have. None if it tells where findings are."""
        if self.type not in CLOSED_TYPES and len(self.case.boxes):
            return None
        letters = self.answer[:3] if self.type == "single_choice" else self.answer
        chosen = [choice[4:] for choice in self.choices or () if choice[:3] in letters]
        return "\n".join(sorted(chosen)) or self.answer


class Locating(NamedTuple):
    """How a cohort's boxes are asked for. A volume's are asked in each of `ndims` that its findings allow."""

    ndims: tuple[int, ...] = (2,)
    templates: Sequence[str] = ()
    only_sentences: bool = False

    def ndims_for(self, case: ShownFindings, is_image: bool) -> list[int]:
        return [2] if is_image else [ndim for ndim in self.ndims if ndim == 3 or case.outlined]


class Asker:
    """Has a method for each task."""

    def __init__(self, whole: ShownFindings, frame: int, sampler: OptionSampler, locating: Locating) -> None:
        """`frame` is the one shown of the volume, or 0 for all."""
        case, is_image = whole.image(frame) if frame else whole, frame > 0
        self._whole, self._case, self._sampler, self._is_image, self._locating = (
            whole,
            case,
            sampler,
            is_image,
            locating,
        )
        self._noun = "image" if is_image else "scan"
        self._unplaced = () if is_image else case.unplaced  # nothing says which frames show these
        self._account = describe(case, self._unplaced)
        self.names = [*case.box_names, *self._unplaced]
        self._telling = [name for name in self.names if not sampler.is_everywhere(name)]
        self.principal = next((lesion.box_names[0] for lesion in case.lesions()), [*self._unplaced, NOTHING][0])

    def drafts(self, task: str) -> Iterator[QuestionDraft]:
        return getattr(self, task)()

    def detection(self) -> Iterator[QuestionDraft]:
        yield self._closed("any", f"Is there any abnormal finding in this {self._noun}?", "Yes" if self.names else "No")
        for yes, names in ((True, self._telling), (False, self._absent(1))):
            if names and self._sampler.may_answer(self._noun, yes):
                name = self._any(names)
                denial = "" if yes else f" There is no {name}."
                yield self._closed("named", f"Does this {self._noun} show {name}?", "Yes" if yes else "No", denial)

    def localization(self) -> Iterator[QuestionDraft]:
        boxed, plain = self._case.box_names, not self._locating.only_sentences
        if plain and (boxed or not self._case.unplaced):
            yield from self._marked("every abnormal finding", self._case)
        if plain and len(boxed) > 1:
            name = self._any(boxed)
            yield from self._marked(f"the {name}", self._only(name))
        yield from self._from_sentences()

    def classification(self) -> Iterator[QuestionDraft]:
        if self._telling or not self.names:
            question = f"Which of these does this {self._noun} show?"
            yield from self._one_of(question, self._any(self._telling or [NOTHING]))
        if len(self._telling) > 1 and (wrong := self._absent(max(_OPTIONS - len(self._telling), 1))):
            question = f"Which of these does this {self._noun} show? Choose all that apply."
            right = [self._telling[at] for at in self._sampler.rng.permutation(len(self._telling))[: _OPTIONS - 1]]
            yield self._choice("multiple_choice", question, right, wrong, self._case)
        if sided := [name for name in self._case.box_names if self._only(name).side]:
            case = self._only(name := self._any(sided))
            right = [text for side, text in _SIDE_OPTIONS.items() if side == case.side]
            wrong = [text for text in _SIDE_OPTIONS.values() if text not in right]
            yield self._choice("single_choice", f"On which side of the patient is the {name}?", right, wrong, case)

    def counting(self) -> Iterator[QuestionDraft]:
        if not self._case.unplaced:
            rule = "" if self._is_image else " One that spans several frames counts once."
            question = f"How many separate findings does this {self._noun} show?{rule}"
            yield self._closed("count", question, str(self._case.lesion_count))

    def diagnosis(self) -> Iterator[QuestionDraft]:
        if self.principal in (*self._telling, NOTHING):
            yield from self._one_of(f"Which diagnosis best fits this {self._noun}?", self.principal)

    def captioning(self) -> Iterator[QuestionDraft]:
        kinds = f"The findings are: {'; '.join(self.names)}." if self.names else f"{NOTHING} is seen."
        yield QuestionDraft(
            "caption", "open_ended", f"Describe the findings in this {self._noun}.", self._account, kinds, self._case
        )

    def _closed(self, kind: str, question: str, answer: str, remark: str = "") -> QuestionDraft:
        return QuestionDraft(
            kind, "closed_ended", question, answer, concluded(self._account + remark, answer), self._case
        )

    def _marked(self, what: str, case: ShownFindings) -> Iterator[QuestionDraft]:
        for ndim in self._locating.ndims_for(case, self._is_image):
            yield box_draft(f"Mark {what} in this {self._noun} with {box_request(ndim, self._is_image)}.", case, ndim)

    def _from_sentences(self) -> Iterator[QuestionDraft]:
        """Each sentence shown. An image without findings is asked for one of its scan's, which it does not show."""
        or_labels = bool(self._locating.templates or self._locating.only_sentences)
        told, shown = (case.sentences(or_labels=or_labels) for case in (self._whole, self._case))
        labels = {text: name for text, name in zip(told, np.asarray(self._whole.boxes.label), strict=True) if text}
        absent = [self._any(list(labels))] if labels and not len(shown) else []
        for sentence in absent or filter(None, dict.fromkeys(shown)):
            template = Template(self._any(self._locating.templates or [TEMPLATE]))
            question, case = (
                template.substitute(sentence=sentence, label=labels[sentence]),
                self._case.where(shown == sentence),
            )
            for ndim in self._locating.ndims_for(case, self._is_image):
                yield box_draft(question, case, ndim)._replace(sentence=sentence)

    def _one_of(self, question: str, right: str) -> Iterator[QuestionDraft]:
        """Having no finding is always an option, so that its presence says nothing."""
        wrong = self._absent(_OPTIONS - 1) if right == NOTHING else [NOTHING, *self._absent(_OPTIONS - 2)]
        if set(wrong) - {NOTHING} and self._sampler.labels > 1:
            yield self._choice("single_choice", question, [right], wrong, self._case)

    def _choice(
        self, kind: str, question: str, right: Sequence[str], wrong: Sequence[str], case: ShownFindings
    ) -> QuestionDraft:
        options, places = self._sampler.arrange((self._noun, question.split()[1]), right, wrong)
        choices = [f"({letter}) {option}" for letter, option in zip(LETTERS, options, strict=False)]
        answer = ", ".join(choices[at] if len(places) == 1 else choices[at][:3] for at in places)
        account = self._account if case is self._case else describe(case)
        return QuestionDraft(
            f"{kind} {question.split()[1]}",
            kind,
            "\n".join([question, *choices]),
            answer,
            concluded(account, answer),
            case,
            choices,
        )

    def _only(self, name: str) -> ShownFindings:
        return self._case.where(np.asarray(self._case.boxes.label) == name)

    def _absent(self, count: int) -> list[str]:
        """From the whole scan's labels, since a lesion may well show faintly on a frame beside its boxes."""
        return self._sampler.absent(self._case.scan_names, count)

    def _any(self, names: Sequence[str]) -> str:
        return names[int(self._sampler.rng.integers(len(names)))]


def box_request(ndim: int, is_image: bool) -> str:
    if ndim == 3:
        return "a 3D box"
    return "a box" if is_image else "a box on each frame"


def box_draft(question: str, case: ShownFindings, ndim: int) -> QuestionDraft:
    answer = DIALECTS["tags"].for_boxes(ndim).write(case.boxes if ndim == 2 else case.solids)
    return QuestionDraft(f"{ndim}D boxes", "chain_of_thought", question, answer, describe(case), case, ndim=ndim)


def concluded(account: str, answer: str) -> str:
    return f"{account} Therefore, the final answer is: {answer}"
