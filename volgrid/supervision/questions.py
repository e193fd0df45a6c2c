"""A store's annotations as a file of questions."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice, starmap
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.asking.questions.question_files import save_records
from volgrid.asking.questions.records import PRESET, TASKS, GroundTruth, Question, ReferenceBox
from volgrid.errors import InputError
from volgrid.failures import Failures
from volgrid.geometry import Boxes, View
from volgrid.geometry.display import Midline
from volgrid.metrics.controls import TaskBoxes
from volgrid.render import preset
from volgrid.store import Scan, Store, StoreLike
from volgrid.store import open as open_store
from volgrid.store.subset import Subset
from volgrid.supervision.cases import ShownFindings
from volgrid.supervision.options import OptionSampler
from volgrid.supervision.tasks import Asker, Locating, QuestionDraft
from volgrid.supervision.tissue import shows_tissue

LEVELS = ("volume", "image")
_CLEAR_IMAGES_PER_FULL_SET = 3  # "no finding" is then a quarter of the answers, as one option in four should be
_OBVIOUS_SHARE = 0.95
_FASTMRI_NAME = re.compile(r"file(?:(_brain_\w+)|\d+)")


@dataclass(slots=True)
class QuestionsWritten:
    """`questions` are counted by (level, task), and `passed_over` are the scans left out, by the reason.

    `constant` is the V-Score of the references' typical box, if there are any boxes. `obvious` questions were left
    out, because nearly all of their kind had one answer.
    """

    scans: int = 0
    healthy: int = 0
    questions: Counter[tuple[str, str]] = field(default_factory=Counter)
    passed_over: Counter[str] = field(default_factory=Counter)
    constant: float | None = None
    obvious: int = 0


class _AnnotatedScan(NamedTuple):
    key: str
    volume_id: str
    domain: str | None
    modality: str | None
    case: ShownFindings
    midline: Midline
    tissue: NDArray[np.bool_] | None
    """Whether each frame shows tissue, if frames without a finding may be asked about."""


class _DealtQuestion(NamedTuple):
    source: _AnnotatedScan
    asker: Asker
    is_image: bool
    task: str
    draft: QuestionDraft


def write_questions(
    store: StoreLike,
    out: str | Path,
    *,
    keys: Sequence[str] = (),
    levels: Sequence[str] = LEVELS,
    tasks: Sequence[str] = TASKS,
    view: Callable[[Scan], View] | None = None,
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
    `subjects` and `where` keep only some scans. `templates` word the questions that ask for a
    finding by its `$sentence`, and `only_sentences` leaves all others out. `midline` is its RAS x in mm, or "middle".
    `force` replaces a file that somebody has made or changed. A scan that fails gets no questions. The others do, and
    a `FailedCasesError` then names it.
    """
    for given, known in ((levels, LEVELS), (tasks, TASKS)):
        if unknown := [name for name in given if name not in known]:
            raise InputError(f"{unknown[0]!r} is not one of {', '.join(known)}. Choose from those.")
    templates = [templates] if isinstance(templates, str) else templates
    _check_templates(templates)
    tasks = [task for task in tasks if task == "localization" or not only_sentences]
    opened, written, rng = open_store(store), QuestionsWritten(), np.random.default_rng(seed)
    by_domain = defaultdict[str | None, list[_AnnotatedScan]](list)
    failures = Failures()
    for scan in _annotated(
        opened, [keys] if isinstance(keys, str) else keys, Subset(subjects, where), written, failures
    ):
        with failures.case(scan.key):
            source = _source(opened, scan, view, domain, midline, levels)
            if len(source.case.boxes) or not any(finding.place for finding in scan.findings) or source.case.unplaced:
                by_domain[source.domain].append(source)
                written.scans += 1
                written.healthy += not (len(source.case.boxes) or source.case.unplaced)
            else:
                written.passed_over["with findings that the chosen frames do not show"] += 1
    if not by_domain:
        failures.raise_first()
        reasons = "".join(f" Scans {reason}: {count:,}." for reason, count in written.passed_over.items())
        raise InputError(
            f"{opened.url} has no annotated scan to ask about.{reasons} Check any --subjects, --keys and --where, or "
            "add findings with `volgrid ingest --annotations` or `--boxes-from`."
        )
    asked, constants = list[_DealtQuestion](), list[NDArray[np.float64]]()
    for sources in by_domain.values():
        drafted = list(_drafted(sources, levels, tasks, Locating(_ndims(sources), templates, only_sentences), rng))
        asked += (kept := _needing_images(drafted))
        constants += _constants(kept)
        written.obvious += len(drafted) - len(kept)
    if not asked:
        raise InputError(
            f"These findings give no such question whose answer needs the image ({written.obvious:,} had one answer "
            "throughout). Check any --task, --level and --only-sentences. A 3D box is asked about only in its volume."
        )
    written.questions.update((LEVELS[one.is_image], one.task) for one in asked)
    written.constant = float(np.concatenate(constants).mean()) if constants else None
    save_records(Path(out), starmap(_record, asked), "questions", force=force)
    failures.raise_all(written)
    return written


def _check_templates(templates: Sequence[str]) -> None:
    for text in templates:
        names = set(Template(text).get_identifiers())
        if not (Template(text).is_valid() and names and names <= {"sentence", "label"}):
            raise InputError(
                f"The template {text!r} must use $sentence or $label, and no other. Write $$ for a dollar."
            )


def _annotated(
    store: Store,
    patterns: Sequence[str],
    subset: Subset,
    written: QuestionsWritten,
    failures: Failures,
) -> Iterator[Scan]:
    for pattern in patterns:
        if not any(_is_under(key, pattern) for key in store):
            raise InputError(f"{store.url} has no scan that fits {pattern!r}. Give --keys once for each pattern.")
    for key in subset.keys(store):
        wanted = not patterns or any(_is_under(key, pattern) for pattern in patterns)
        with failures.case(key):
            if wanted and (scan := store[key]).kind == "image":
                if scan.reviewed:
                    yield scan
                else:
                    written.passed_over["without annotations"] += 1


def _is_under(key: str, pattern: str) -> bool:
    """Whether the pattern fits the key, or its subject or its session."""
    return fnmatchcase(f"{key}/", f"{pattern.rstrip('/')}/*")


def _source(
    store: Store,
    scan: Scan,
    view: Callable[[Scan], View] | None,
    domain: str | None,
    midline: Midline,
    levels: Sequence[str],
) -> _AnnotatedScan:
    """A fastMRI file is stored upside down, and is shown and named as in the benchmark."""
    subject, fastmri = scan.key.partition("/")[0], scan.format == "fastMRI"
    try:
        shown = view(scan) if view else preset(PRESET, scan) if fastmri else View.of(scan.grid)
    except InputError as error:
        raise InputError(f"{scan.key}: {error}") from None
    named = _FASTMRI_NAME.fullmatch(subject) if fastmri else None
    domain = domain or (None if named is None else "brain" if named[1] else "knee")
    case = ShownFindings.of(
        store, scan, shown.replace(flips=(True, False)) if fastmri and not shown.array else shown, midline
    )
    may_ask_of_clear_frames = "image" in levels and not (case.unplaced or case.view.array)
    tissue = shows_tissue(scan, case.view) if may_ask_of_clear_frames else None
    return _AnnotatedScan(scan.key, subject if named else scan.key, domain, scan.modality, case, midline, tissue)


def _ndims(sources: list[_AnnotatedScan]) -> tuple[int, ...]:
    """Healthy scans are asked as the others are, or the wording would tell them apart."""
    outlined = [source.case.outlined for source in sources if len(source.case.boxes) or source.case.view.array]
    return (2,) * (any(outlined) or not outlined) + (3,) * (not all(outlined))


def _drafted(
    sources: list[_AnnotatedScan],
    levels: Sequence[str],
    tasks: Sequence[str],
    locating: Locating,
    rng: np.random.Generator,
) -> Iterator[_DealtQuestion]:
    frequency = Counter(name for one in sources for name in (*one.case.box_names, *one.case.unplaced))
    sampler = OptionSampler(frequency, rng, len(sources))
    images = _images(sources, rng) if "image" in levels else [{}] * len(sources)
    for source, chosen in zip(sources, images, strict=True):
        for frame, all_tasks in ({0: True} | chosen if "volume" in levels else chosen).items():
            asker = Asker(source.case, frame, sampler, locating)
            asked = [task for task in TASKS if task in tasks and (all_tasks or task == "detection")]
            drafts = [(task, draft) for task in asked for draft in getattr(asker, task)()]
            for at in rng.permutation(len(drafts)):
                yield _DealtQuestion(source, asker, frame > 0, *drafts[at])


def _needing_images(drafted: list[_DealtQuestion]) -> list[_DealtQuestion]:
    """Without the kinds of question that come more than once and nearly always have one answer."""
    kinds = defaultdict(list)
    for one in drafted:
        kinds[one.is_image, one.draft.kind].append(one.draft.meaning)
    obvious = {
        kind
        for kind, answers in kinds.items()
        if max(Counter(filter(None, answers)).values(), default=0) >= max(_OBVIOUS_SHARE * len(answers), 2)
    }
    return [one for one in drafted if (one.is_image, one.draft.kind) not in obvious]


def _constants(asked: list[_DealtQuestion]) -> Iterator[NDArray[np.float64]]:
    """For each level and kind of box, each question's V-Score for the typical one."""
    tasks = defaultdict(list)
    for *_, is_image, _, draft in asked:
        if draft.ndim and len(draft.case.boxes):
            tasks[is_image, draft.ndim].append(draft.case)
    for (_, ndim), cases in tasks.items():
        boxes = [(case.boxes if ndim == 2 else case.solids).replace(item=at) for at, case in enumerate(cases)]
        yield TaskBoxes(Boxes.concatenate(boxes), np.array([case.view.volume_size for case in cases], float)).constant()


def _images(sources: list[_AnnotatedScan], rng: np.random.Generator) -> list[dict[int, bool]]:
    """Every frame with outlines and as many of tissue with no box, and whether each gets more than detection."""
    frames = [(source.case.boxes.frame, source.case.about["outlined"]) for source in sources]
    chosen = [dict.fromkeys(np.setdiff1d(boxed, boxed[~outlined]).tolist(), True) for boxed, outlined in frames]
    clear = [
        (at, frame, source.tissue[frame - 1])
        for at, source in enumerate(sources)
        if source.tissue is not None
        for frame in np.setdiff1d(np.arange(len(source.case.view)) + 1, source.case.boxes.frame).tolist()
    ]
    drawn = (clear[pick] for pick in rng.permutation(len(clear)))
    of_the_body = ((at, frame) for at, frame, has_tissue in drawn if has_tissue)
    for turn, (at, frame) in enumerate(islice(of_the_body, sum(map(len, chosen)) or len(sources))):
        chosen[at][frame] = turn % _CLEAR_IMAGES_PER_FULL_SET == 0
    return [dict(sorted(frames.items())) for frames in chosen]


def _record(source: _AnnotatedScan, asker: Asker, is_image: bool, task: str, draft: QuestionDraft) -> Question:
    view, ndim = draft.case.view, draft.ndim or (2 if draft.case.outlined else 3)
    slice_num = view.slices[0] + 1 if is_image else None
    wording = [draft.question, *([draft.sentence, ndim] if draft.sentence else [])]
    digest = hashlib.blake2b(repr((source.key, slice_num, *wording)).encode(), digest_size=6).digest()
    prefix = f"{re.sub(r'[^a-z0-9]+', '-', (source.domain or 'scan').lower())}_{'image' if is_image else 'video'}"
    return Question(
        sample_id=f"{prefix}_qa_{source.volume_id.replace('/', '.')}_{int.from_bytes(digest):015}",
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
        ground_truth=GroundTruth(
            draft.case.box_names if task == "localization" else asker.names, _listed(draft.case, ndim), asker.principal
        ),
        key=source.key,
        view=view.to_dict(),
        image_size=view.volume_size[:ndim],
        sentence=draft.sentence,
        midline=source.midline,
    )


def _listed(case: ShownFindings, ndim: int) -> list[ReferenceBox]:
    boxes = case.boxes if ndim == 2 else case.solids
    low, high = np.split(boxes.corners.reshape(-1, 2 * ndim).round(2), 2, axis=1)
    rows = zip(low.tolist(), (high - low).round(2).tolist(), boxes.frame.tolist(), np.asarray(boxes.label), strict=True)
    return [
        ReferenceBox(x, y, width, height, frame or None, None, label, *z, *depth)
        for (x, y, *z), (width, height, *depth), frame, label in rows
    ]
