"""Which questions are asked of a cohort: about which frames, and without those that could be guessed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.asking.questions.records import TASKS
from volgrid.geometry import Boxes
from volgrid.metrics.controls import AskedItem, TaskBoxes, control_groups
from volgrid.store.keys import subject_of
from volgrid.supervision.change_tasks import ChangeAsker
from volgrid.supervision.options import OptionSampler
from volgrid.supervision.sources import QuestionSource
from volgrid.supervision.tasks import Asker, Locating, QuestionDraft

_CLEAR_IMAGES_PER_FULL_SET = 3  # "no finding" is then a quarter of the answers, as one option in four should be
_OBVIOUS_SHARE = 0.95


class DealtQuestion(NamedTuple):
    """`frame` is the one that it shows, or 0 for the whole volume."""

    source: QuestionSource
    asker: Asker | ChangeAsker
    frame: int
    task: str
    draft: QuestionDraft

    @property
    def level(self) -> str:
        return "image" if self.frame else "volume"


def box_ndims(sources: Sequence[QuestionSource]) -> tuple[int, ...]:
    """Healthy scans are asked as the others are, or the wording would tell them apart."""
    outlined = [source.case.outlined for source in sources if len(source.case.boxes) or source.case.view.array]
    if all(outlined):
        return (2,)
    return (2, 3) if any(outlined) else (3,)


def dealt_questions(
    sources: Sequence[QuestionSource],
    levels: Sequence[str],
    tasks: Sequence[str],
    locating: Locating,
    rng: np.random.Generator,
) -> Iterator[DealtQuestion]:
    frequency = Counter(name for one in sources for name in (*one.case.box_names, *one.case.unplaced))
    sampler = OptionSampler(frequency, rng, len(sources))
    images = _images(sources, rng) if "image" in levels else [{}] * len(sources)
    whole_volume = {0: True} if "volume" in levels else {}
    for source, chosen in zip(sources, images, strict=True):
        for frame, all_tasks in (whole_volume | chosen).items():
            asker: Asker | ChangeAsker
            if source.prior:
                asker = ChangeAsker(source.case, frame, source.prior.changes, locating, rng)
            else:
                asker = Asker(source.case, frame, sampler, locating)
            asked = [task for task in TASKS if task in tasks and (all_tasks or task == "detection")]
            drafts = [(task, draft) for task in asked for draft in asker.drafts(task)]
            for at in rng.permutation(len(drafts)):
                yield DealtQuestion(source, asker, frame, *drafts[at])


def needing_images(dealt: Sequence[DealtQuestion]) -> list[DealtQuestion]:
    """Without the kinds of question that come more than once and nearly always have one answer."""
    answers_by_kind = defaultdict(list)
    for one in dealt:
        answers_by_kind[one.level, one.draft.kind].append(one.draft.meaning)
    obvious = set()
    for kind, answers in answers_by_kind.items():
        commonest = max(Counter(filter(None, answers)).values(), default=0)
        if commonest >= max(_OBVIOUS_SHARE * len(answers), 2):
            obvious.add(kind)
    return [one for one in dealt if (one.level, one.draft.kind) not in obvious]


def constant_scores(dealt: Sequence[DealtQuestion]) -> Iterator[NDArray[np.float64]]:
    """The V-Scores of the constant control, for the questions that have reference boxes."""
    boxed = [one for one in dealt if one.draft.ndim and len(one.draft.case.boxes)]
    for members, keep, folds in control_groups(list(map(_asked_item, boxed))):
        drafts = [boxed[at].draft for at in members]
        boxes = [draft.case.boxes if draft.ndim == 2 else draft.case.solids for draft in drafts]
        truth = Boxes.concatenate([own.replace(item=at) for at, own in enumerate(boxes)])
        sizes = np.array([draft.case.view.volume_size for draft in drafts], float)
        yield TaskBoxes(truth, sizes, folds=folds).constant()[keep]


def _asked_item(one: DealtQuestion) -> AskedItem:
    draft = one.draft
    task = (one.level, draft.ndim, draft.change)
    return AskedItem(task, subject_of(one.source.key), draft.question, draft.sentence, draft.case.box_names)


def _images(sources: Sequence[QuestionSource], rng: np.random.Generator) -> list[dict[int, bool]]:
    """Every frame with outlines and as many of tissue with no box, and whether each gets more than detection."""
    chosen = []
    clear = []
    for at, source in enumerate(sources):
        boxed = source.case.boxes.frame
        only_cut = boxed[~source.case.about["outlined"]]
        chosen.append(dict.fromkeys(np.setdiff1d(boxed, only_cut).tolist(), True))
        if source.tissue is not None:
            unboxed = np.setdiff1d(np.arange(len(source.case.view)) + 1, boxed).tolist()
            clear += [(at, frame, source.tissue[frame - 1]) for frame in unboxed]
    wanted = sum(map(len, chosen)) or len(sources)
    drawn = (clear[pick] for pick in rng.permutation(len(clear)))
    of_the_body = ((at, frame) for at, frame, has_tissue in drawn if has_tissue)
    for turn, (at, frame) in enumerate(islice(of_the_body, wanted)):
        chosen[at][frame] = turn % _CLEAR_IMAGES_PER_FULL_SET == 0
    return [dict(sorted(frames.items())) for frames in chosen]
