"""The questions of each task about one case. A question's wording never depends on its answer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from volgrid.answers import DIALECTS
from volgrid.supervision.cases import Case
from volgrid.supervision.options import OptionSampler
from volgrid.supervision.records import LETTERS
from volgrid.supervision.traces import NOTHING, describe

_OPTIONS = 4
_SIDE_OPTIONS = {"left": "The patient's left", "right": "The patient's right", "both": "Both sides"}


class Draft(NamedTuple):
    """`case` holds the boxes that the answer rests on."""

    type: str
    question: str
    answer: str
    reasoning: str
    case: Case
    choices: list[str] | None = None


class Asker:
    """Has a method for each task."""

    def __init__(self, case: Case, sampler: OptionSampler, *, is_image: bool) -> None:
        self._case, self._sampler, self._is_image = case, sampler, is_image
        self._noun = "image" if is_image else "scan"
        self._unplaced = () if is_image else case.unplaced  # nothing says which frames show these
        self._account = describe(case, self._unplaced)
        self.names = [*case.box_names, *self._unplaced]
        self.principal = next((lesion.box_names[0] for lesion in case.lesions()), [*self._unplaced, NOTHING][0])

    def detection(self) -> Iterator[Draft]:
        yield self._closed(f"Is there any abnormal finding in this {self._noun}?", "Yes" if self.names else "No")
        for yes, names in ((True, self.names), (False, self._absent(1))):
            if names and self._sampler.may_answer(self._noun, yes):
                name = self._any(names)
                denial = "" if yes else f" There is no {name}."
                yield self._closed(f"Does this {self._noun} show {name}?", "Yes" if yes else "No", denial)

    def localization(self) -> Iterator[Draft]:
        boxed = self._case.box_names
        if boxed or not self._case.unplaced:
            yield self._boxes("every abnormal finding", self._case)
        if len(boxed) > 1:
            name = self._any(boxed)
            yield self._boxes(f"the {name}", self._only(name))

    def classification(self) -> Iterator[Draft]:
        yield from self._one_of(f"Which of these does this {self._noun} show?", self._any(self.names or [NOTHING]))
        if len(self.names) > 1 and (wrong := self._absent(max(_OPTIONS - len(self.names), 1))):
            question = f"Which of these does this {self._noun} show? Choose all that apply."
            right = [self.names[at] for at in self._sampler.rng.permutation(len(self.names))[: _OPTIONS - 1]]
            yield self._choice("multiple_choice", question, right, wrong, self._case)
        if sided := [name for name in self._case.box_names if self._only(name).side]:
            case = self._only(name := self._any(sided))
            right = [text for side, text in _SIDE_OPTIONS.items() if side == case.side]
            wrong = [text for text in _SIDE_OPTIONS.values() if text not in right]
            yield self._choice("single_choice", f"On which side of the patient is the {name}?", right, wrong, case)

    def counting(self) -> Iterator[Draft]:
        if not self._case.unplaced:
            rule = "" if self._is_image else " One that spans several frames counts once."
            question = f"How many separate findings does this {self._noun} show?{rule}"
            yield self._closed(question, str(self._case.lesion_count))

    def diagnosis(self) -> Iterator[Draft]:
        yield from self._one_of(f"Which diagnosis best fits this {self._noun}?", self.principal)

    def captioning(self) -> Iterator[Draft]:
        kinds = f"The findings are: {'; '.join(self.names)}." if self.names else f"{NOTHING} is seen."
        yield Draft("open_ended", f"Describe the findings in this {self._noun}.", self._account, kinds, self._case)

    def _closed(self, question: str, answer: str, remark: str = "") -> Draft:
        return Draft("closed_ended", question, answer, _concluded(self._account + remark, answer), self._case)

    def _boxes(self, what: str, case: Case) -> Draft:
        question = f"Mark {what} in this {self._noun} with a box{'' if self._is_image else ' on each frame'}."
        return Draft("chain_of_thought", question, DIALECTS["tags"].write(case.boxes), describe(case), case)

    def _one_of(self, question: str, right: str) -> Iterator[Draft]:
        """Having no finding is always an option, so that its presence says nothing."""
        wrong = self._absent(_OPTIONS - 1) if right == NOTHING else [NOTHING, *self._absent(_OPTIONS - 2)]
        if wrong:
            yield self._choice("single_choice", question, [right], wrong, self._case)

    def _choice(self, kind: str, question: str, right: Sequence[str], wrong: Sequence[str], case: Case) -> Draft:
        options, places = self._sampler.arrange((self._noun, question.split()[1]), right, wrong)
        choices = [f"({letter}) {option}" for letter, option in zip(LETTERS, options, strict=False)]
        answer = ", ".join(choices[at] if len(places) == 1 else choices[at][:3] for at in places)
        account = self._account if case is self._case else describe(case)
        return Draft(kind, "\n".join([question, *choices]), answer, _concluded(account, answer), case, choices)

    def _only(self, name: str) -> Case:
        return self._case.where(np.asarray(self._case.boxes.label) == name)

    def _absent(self, count: int) -> list[str]:
        """From the whole scan's labels, since a lesion may well show faintly on a frame beside its boxes."""
        return self._sampler.absent(self._case.scan_names, count)

    def _any(self, names: Sequence[str]) -> str:
        return names[int(self._sampler.rng.integers(len(names)))]


def _concluded(account: str, answer: str) -> str:
    return f"{account} Therefore, the final answer is: {answer}"
