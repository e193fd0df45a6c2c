"""A store's annotations as a file of questions."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from volgrid.errors import InputError
from volgrid.geometry import View
from volgrid.harness.questions.records import PRESET, TASKS, Box
from volgrid.render import preset
from volgrid.store import Scan, Store
from volgrid.store import open as open_store
from volgrid.supervision.cases import Case
from volgrid.supervision.options import OptionSampler
from volgrid.supervision.records import Record, Truth, TruthBox, write_records
from volgrid.supervision.tasks import Asker, Draft
from volgrid.supervision.tissue import shows_tissue

LEVELS = ("volume", "image")
_CLEAR_IMAGES_PER_FULL_SET = 3  # "no finding" is then a quarter of the answers, as one option in four should be
_FASTMRI_NAME = re.compile(r"file(?:(_brain_\w+)|\d+)")


@dataclass(slots=True)
class Written:
    """`questions` are counted by (level, task), and `passed_over` are the scans left out, by the reason."""

    scans: int = 0
    healthy: int = 0
    questions: Counter[tuple[str, str]] = field(default_factory=Counter)
    passed_over: Counter[str] = field(default_factory=Counter)


class _Source(NamedTuple):
    key: str
    volume_id: str
    domain: str | None
    modality: str | None
    case: Case


def write_questions(
    store: str | Path,
    out: str | Path,
    *,
    keys: Sequence[str] = (),
    levels: Sequence[str] = LEVELS,
    tasks: Sequence[str] = TASKS,
    view: Callable[[Scan], View] | None = None,
    domain: str | None = None,
    seed: int = 0,
    where: Mapping[str, Any] | None = None,
) -> Written:
    """Write questions about the annotated scans whose key matches one of the glob patterns `keys`, or about all.

    `view` gives each scan's frames. By default they are those of `View.of`, or for a fastMRI file SGMRI-VQA's.
    `where` keeps only the scans that `Store.select` gives for it.
    """
    for given, known in ((levels, LEVELS), (tasks, TASKS)):
        if unknown := [name for name in given if name not in known]:
            raise InputError(f"{unknown[0]!r} is not one of {', '.join(known)}. Choose from those.")
    opened, written, rng = open_store(store), Written(), np.random.default_rng(seed)
    by_domain = defaultdict[str | None, list[_Source]](list)
    for scan in _annotated(opened, [keys] if isinstance(keys, str) else keys, where, written):
        source = _source(scan, view, domain)
        if len(source.case.boxes) or not len(scan.boxes) or source.case.unplaced:
            by_domain[source.domain].append(source)
            written.scans += 1
            written.healthy += not (len(source.case.boxes) or source.case.unplaced)
        else:
            written.passed_over["with findings that the chosen frames do not show"] += 1
    if not by_domain:
        reasons = "".join(f" Scans {reason}: {count:,}." for reason, count in written.passed_over.items())
        raise InputError(
            f"{store} has no annotated scan to ask about.{reasons} Check any --keys and --where, or add boxes with "
            "`volgrid ingest --annotations`."
        )

    def records() -> Iterator[Record]:
        for sources in by_domain.values():
            for record in _records(opened, sources, levels, tasks, rng):
                written.questions[LEVELS[record.slice_num is not None], record.task] += 1
                yield record

    write_records(Path(out), records())
    return written


def _annotated(
    store: Store, patterns: Sequence[str], where: Mapping[str, Any] | None, written: Written
) -> Iterator[Scan]:
    for key in store.select(**where) if where else store:
        wanted = not patterns or any(fnmatchcase(f"{key}/", f"{pattern.rstrip('/')}/*") for pattern in patterns)
        if wanted and (scan := store[key]).kind == "image":
            if scan.reviewed:
                yield scan
            else:
                written.passed_over["without annotations"] += 1


def _source(scan: Scan, view: Callable[[Scan], View] | None, domain: str | None) -> _Source:
    """A fastMRI file is stored upside down, and is shown and named as in the benchmark."""
    subject, fastmri = scan.key.partition("/")[0], scan.format == "fastMRI"
    try:
        shown = view(scan) if view else preset(PRESET, scan) if fastmri else View.of(scan.grid)
    except InputError as error:
        raise InputError(f"{scan.key}: {error}") from None
    named = _FASTMRI_NAME.fullmatch(subject) if fastmri else None
    domain = domain or (None if named is None else "brain" if named[1] else "knee")
    case = Case.of(scan, shown.replace(flips=(True, False)) if fastmri else shown)
    return _Source(scan.key, subject if named else scan.key, domain, scan.modality, case)


def _records(
    store: Store, sources: list[_Source], levels: Sequence[str], tasks: Sequence[str], rng: np.random.Generator
) -> Iterator[Record]:
    sampler = OptionSampler(Counter(name for *_, case in sources for name in (*case.box_names, *case.unplaced)), rng)
    images = _images(store, sources, rng) if "image" in levels else [{}] * len(sources)
    for source, chosen in zip(sources, images, strict=True):
        for frame, all_tasks in ({0: True} | chosen if "volume" in levels else chosen).items():
            asker = Asker(source.case.image(frame) if frame else source.case, sampler, is_image=frame > 0)
            asked = [task for task in TASKS if task in tasks and (all_tasks or task == "detection")]
            drafts = [(task, draft) for task in asked for draft in getattr(asker, task)()]
            for at in rng.permutation(len(drafts)):
                yield _record(source, asker, frame > 0, *drafts[at])


def _images(store: Store, sources: list[_Source], rng: np.random.Generator) -> list[dict[int, bool]]:
    """Every frame with a box and as many of tissue without, and whether each is asked more than for detection."""
    chosen = [dict.fromkeys(source.case.boxes.frame.tolist(), True) for source in sources]
    clear = [
        (at, frame)
        for at, source in enumerate(sources)
        for frame in range(1, len(source.case.view) + 1)
        if frame not in chosen[at] and not source.case.unplaced
    ]
    tissue = cache(lambda at: shows_tissue(store[sources[at].key], sources[at].case.view))
    drawn = (clear[pick] for pick in rng.permutation(len(clear)))
    of_the_body = ((at, frame) for at, frame in drawn if tissue(at)[frame - 1])
    for turn, (at, frame) in enumerate(islice(of_the_body, sum(map(len, chosen)) or len(sources))):
        chosen[at][frame] = turn % _CLEAR_IMAGES_PER_FULL_SET == 0
    return [dict(sorted(frames.items())) for frames in chosen]


def _record(source: _Source, asker: Asker, is_image: bool, task: str, draft: Draft) -> Record:
    view, boxes = draft.case.view, draft.case.boxes
    slice_num = view.slices[0] + 1 if is_image else None
    digest = hashlib.blake2b(repr((source.key, slice_num, draft.question)).encode(), digest_size=6).digest()
    prefix = f"{re.sub(r'[^a-z0-9]+', '-', (source.domain or 'scan').lower())}_{'image' if is_image else 'video'}"
    bboxes: list[Box] = [
        TruthBox(x1, y1, round(x2 - x1, 2), round(y2 - y1, 2), frame or None, label=label)
        for (x1, y1, x2, y2), frame, label in zip(
            boxes.corners.round(2).tolist(), boxes.frame.tolist(), np.asarray(boxes.label).tolist(), strict=True
        )
    ]
    return Record(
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
        ground_truth=Truth(draft.case.box_names if task == "localization" else asker.names, bboxes, asker.principal),
        key=source.key,
        view=view.to_dict(),
        image_size=view.size,
    )
