"""A store's annotations as a file of questions.

- Healthy scans are those annotated with no finding, or only with a label such as "Normal for age". A scan without
  annotations is left out and counted.
- A finding without a box is asked about at volume level only. Its scan gets no counting question, and none of its
  frames is called clear. Repeated boxes count once, and boxes without area are left out.
- Questions that are easy to guess are left out, and counted: any kind that has the same answer 95% of the time or more.
  A label that every scan has is never the right option, and a cohort with one label gets no question about labels.
- Answers are balanced. Each letter is right equally often, and wrong options are drawn as often as their labels occur.
  Questions about a named finding have as many yes as no answers. The share of scans with any finding is the cohort's.
- Each frame with a box is paired with a clear frame, while clear ones last. A clear frame must show at least a third as
  much tissue as the scan's fullest, so none shows only the air above a head.
- Tags and brackets in a label are rewritten, so that a model's template cannot take `<image>` as markup.

In a whole volume, each connected part of a finding is one 3D box. Such a question's `image_size` has a third number,
the depth, and its boxes have a `z` and a `depth`. If any scan of a cohort needs 3D boxes, every question asks for 3D
boxes, so that the wording does not give away the answer.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from string import Template
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from volgrid.asking.questions.question_files import save_records
from volgrid.asking.questions.records import TASKS, GroundTruth, Question, ReferenceBox
from volgrid.errors import InputError
from volgrid.geometry import View
from volgrid.geometry.display import Midline
from volgrid.store import Scan, StoreLike
from volgrid.store import open as open_store
from volgrid.store.subset import Subset
from volgrid.supervision.cases import ShownFindings
from volgrid.supervision.change_sources import ChangeFinder
from volgrid.supervision.dealing import DealtQuestion, box_ndims, constant_scores, dealt_questions, needing_images
from volgrid.supervision.sources import QuestionSource, SourceFinder
from volgrid.supervision.tasks import Locating

LEVELS = ("volume", "image")
CHANGE = "change"
"""The task that compares two visits. Each of its questions is written as detection, counting or localization."""


@dataclass(slots=True)
class QuestionsWritten:
    """`questions` are counted by (level, task), and `passed_over` are the scans left out, by the reason.

    `constant` is the V-Score of the references' typical box, if there are any boxes. `obvious` questions were left
    out, because nearly all of their kind had one answer. `pairs` of scans were asked about change, of which so many
    are `unchanged`.
    """

    scans: int = 0
    healthy: int = 0
    questions: Counter[tuple[str, str]] = field(default_factory=Counter)
    passed_over: Counter[str] = field(default_factory=Counter)
    constant: float | None = None
    obvious: int = 0
    pairs: int = 0
    unchanged: int = 0


def write_questions(
    store: StoreLike,
    out: str | Path,
    *,
    keys: Sequence[str] = (),
    levels: Sequence[str] = LEVELS,
    tasks: Sequence[str] | None = None,
    view: Callable[[Scan], View] | None = None,
    sequences: Sequence[str] = (),
    change_mask: str | None = None,
    mask: str | None = None,
    domain: str | None = None,
    seed: int = 0,
    subjects: Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    templates: Sequence[str] = (),
    only_sentences: bool = False,
    midline: Midline = None,
    force: bool = False,
) -> QuestionsWritten:
    """Write questions about the annotated scans whose key matches one of the glob patterns `keys`, or about all.

    `view` gives each scan's frames. By default they are those of `View.of`, or for a fastMRI file SGMRI-VQA's.
    A question shows all of its session's `sequences`, if any are named. The task "change" needs the name of a
    `change_mask`, or of a `mask` that each visit has. Given either, it is the default task, and otherwise all others
    are. `subjects` and `where` keep only some scans. `templates` word the questions that ask for a
    finding by its `$sentence`, and `only_sentences` leaves all others out. `midline` is its RAS x in mm, or "middle".
    `force` replaces a file that somebody has made or changed. A scan that fails gets no questions. The others do, and
    a `FailedCasesError` then names it.

    Of several `templates`, one is drawn for each question. With `templates` or `only_sentences`, a finding without a
    sentence is asked for by its label. `domain` is the body part, and wrong options stay within one domain.
    """
    _require_among(levels, LEVELS)
    tasks = _checked_tasks(tasks, bool(change_mask or mask), only_sentences)
    templates = _checked_templates(templates)
    finder = SourceFinder(
        open_store(store),
        _listed(keys),
        Subset(subjects, where),
        _listed(sequences),
        view,
        domain,
        midline,
        asks_about_images="image" in levels,
    )
    sources = list(finder.annotated()) if set(tasks) != {CHANGE} else []
    if CHANGE in tasks:
        sources += ChangeFinder(finder, change_mask, mask).sources()
    if not sources:
        _refuse_no_sources(finder, tasks)

    written = _counted(sources, finder)
    rng = np.random.default_rng(seed)
    asked = list[DealtQuestion]()
    constants = list[NDArray[np.float64]]()
    for cohort in _cohorts(sources):
        locating = Locating(box_ndims(cohort), templates, only_sentences)
        dealt = list(dealt_questions(cohort, levels, TASKS if cohort[0].prior else tasks, locating, rng))
        kept = needing_images(dealt)
        asked += kept
        constants += constant_scores(kept)
        written.obvious += len(dealt) - len(kept)
    if not asked:
        raise InputError(
            f"These findings give no such question whose answer needs the image ({written.obvious:,} had one answer "
            "throughout). Check any --task, --level and --only-sentences. A 3D box is asked about only in its volume."
        )
    written.questions.update((one.level, CHANGE if one.source.prior else one.task) for one in asked)
    written.constant = float(np.concatenate(constants).mean()) if constants else None
    save_records(Path(out), map(_record, asked), "questions", force=force)
    finder.failures.raise_all(written)
    return written


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _require_among(given: Sequence[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise InputError(f"{name!r} is not one of {', '.join(known)}. Choose from those.")


def _checked_tasks(tasks: Sequence[str] | None, has_mask: bool, only_sentences: bool) -> list[str]:
    if tasks is None:
        tasks = [CHANGE] if has_mask else TASKS
    _require_among(tasks, (*TASKS, CHANGE))
    if has_mask != (CHANGE in tasks):
        raise InputError(
            "--task change goes with a mask: --change-mask NAME for a mask of what changed, or --mask NAME for a mask "
            "of the lesions at each visit. The other tasks take neither."
        )
    if only_sentences and has_mask:
        raise InputError("Questions about change have no sentences. Leave --only-sentences out.")
    return [task for task in tasks if task == "localization" or not only_sentences]


def _checked_templates(templates: Sequence[str]) -> list[str]:
    for text in _listed(templates):
        names = set(Template(text).get_identifiers())
        if not (Template(text).is_valid() and names and names <= {"sentence", "label"}):
            raise InputError(
                f"The template {text!r} must use $sentence or $label, and no other. Write $$ for a dollar."
            )
    return _listed(templates)


def _refuse_no_sources(finder: SourceFinder, tasks: Sequence[str]) -> NoReturn:
    finder.failures.raise_first()
    reasons = "".join(f" Scans {reason}: {count:,}." for reason, count in finder.passed_over.items())
    if CHANGE in tasks:
        raise InputError(
            f"{finder.store.url} has no pair of visits to ask about.{reasons} A pair is one sequence in two sessions "
            "of a subject. Check that, and any --subjects, --keys and --where, against `volgrid ls`."
        )
    raise InputError(
        f"{finder.store.url} has no annotated scan to ask about.{reasons} Check any --subjects, --keys and --where, or "
        "add findings with `volgrid ingest --annotations` or `--boxes-from`."
    )


def _counted(sources: Sequence[QuestionSource], finder: SourceFinder) -> QuestionsWritten:
    written = QuestionsWritten(passed_over=finder.passed_over)
    for source in sources:
        is_clear = not (len(source.case.boxes) or source.case.unplaced)
        if source.prior:
            written.pairs += 1
            written.unchanged += is_clear
        else:
            written.scans += 1
            written.healthy += is_clear
    return written


def _cohorts(sources: Sequence[QuestionSource]) -> list[list[QuestionSource]]:
    """Options and answers are balanced within each domain, and apart for change."""
    cohorts = defaultdict(list)
    for source in sources:
        cohorts[source.domain, source.prior is not None].append(source)
    return list(cohorts.values())


def _record(dealt: DealtQuestion) -> Question:
    source, asker, frame, task, draft = dealt
    prior = source.prior
    view = draft.case.view
    ndim = draft.ndim or (2 if draft.case.outlined else 3)
    slice_num = view.slices[0] + 1 if frame else None
    labels = draft.case.box_names if task == "localization" else asker.names
    truth = GroundTruth(labels, _reference_boxes(draft.case, ndim), asker.principal)
    if prior and prior.later_lesions and task == "localization":
        later_lesions = prior.later_lesions.image(frame) if frame else prior.later_lesions
        truth.later_lesions = _reference_boxes(later_lesions, ndim)
    return Question(
        sample_id=_sample_id(dealt, slice_num, ndim),
        volume_id=source.volume_id,
        slice_num=slice_num,
        num_slices=len(source.case.view),
        modality=source.modality,
        domain=source.domain,
        task=task,
        type=draft.type,
        question=draft.question,
        choices=draft.choices,
        answer=draft.answer,
        reasoning=draft.reasoning,
        ground_truth=truth,
        key=source.key,
        view=view.to_dict(),
        image_size=view.volume_size[:ndim],
        sentence=draft.sentence,
        midline=source.midline,
        sequences=list(source.sequences) or None,
        prior=prior.key if prior else None,
        days=prior.days if prior else None,
        change=draft.change,
    )


def _sample_id(dealt: DealtQuestion, slice_num: int | None, ndim: int) -> str:
    """As SGMRI-VQA's, with a number that depends only on what is shown and asked."""
    source, draft = dealt.source, dealt.draft
    identity: list[object] = [source.key, slice_num, draft.question]
    if draft.sentence:
        identity += [draft.sentence, ndim]
    identity += source.sequences
    digest = hashlib.blake2b(repr(tuple(identity)).encode(), digest_size=6).digest()
    domain = re.sub(r"[^a-z0-9]+", "-", (source.domain or "scan").lower())
    level = "image" if dealt.frame else "video"
    return f"{domain}_{level}_qa_{source.volume_id.replace('/', '.')}_{int.from_bytes(digest):015}"


def _reference_boxes(case: ShownFindings, ndim: int) -> list[ReferenceBox]:
    boxes = case.boxes if ndim == 2 else case.solids
    low, high = np.split(boxes.corners.reshape(-1, 2 * ndim).round(2), 2, axis=1)
    rows = zip(low.tolist(), (high - low).round(2).tolist(), boxes.frame.tolist(), np.asarray(boxes.label), strict=True)
    return [
        ReferenceBox(x, y, width, height, frame or None, None, label, *z, *depth)
        for (x, y, *z), (width, height, *depth), frame, label in rows
    ]
