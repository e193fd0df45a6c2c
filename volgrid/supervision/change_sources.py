"""Pairs of visits to ask about, and what changed between them: by a mask of the change, or by a mask at each visit.

- Each visit is compared with the one before it. With only `--mask`, that is the last one that has the mask and the same
  sequence. `--subjects`, `--keys` and `--where` choose the later scan.
- The sequence is the one that the mask was drawn on. If that is not known, each sequence gets its own questions.
- A single image is asked about any change, and about one kind. A lesion's kind is that of the whole lesion, so one
  slice of a grown lesion may look unchanged.
- Both visits of a CT, or of a PET in SUV, get the later one's window. Other scans each get their own percentiles.
- Where boxes are asked for, an answer such as "No new lesions" or "The lesions are stable" means that there are none.

A question's `task` is `detection`, `counting` or `localization`. Its `key` is the later scan and its `prior` the
earlier. It also has the `days`, and the `change` that it asks about, by which the scores are broken down.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from volgrid.asking.questions.records import ANY_CHANGE
from volgrid.errors import DamageError, InputError
from volgrid.geometry import Boxes, View
from volgrid.lesions.changes import compare_masks, require_mask
from volgrid.lesions.shifts import require_no_shift
from volgrid.lesions.sources import BoxSources
from volgrid.lesions.visits import CHANGES, in_time_order
from volgrid.render.series import require_one_view
from volgrid.store import Finding, Scan, Session
from volgrid.store.annotations import finding_labels
from volgrid.store.fields import days_between
from volgrid.store.keys import sequence_of, session_of, subject_of
from volgrid.supervision.cases import ShownFindings
from volgrid.supervision.names import name_of, words
from volgrid.supervision.places import pieces_on_frames, view_pieces
from volgrid.supervision.sources import LACKS_A_SEQUENCE, NOT_SHOWN, PriorVisit, QuestionSource, SourceFinder

CHANGED = "changed"
"""The label of a change whose kind is not known."""
_NO_CHANGE = ("stable", "unchanged")

Pieces = dict[str, Boxes]
"""By label, `view_pieces` whose `item` says which lesion each is of."""


@dataclass(frozen=True)
class ChangeFinder:
    """A `change_mask` says what changed, if there is one. Otherwise each visit's `mask` of lesions does."""

    finder: SourceFinder
    change_mask: str | None
    mask: str | None

    def sources(self) -> Iterator[QuestionSource]:
        keys = self.finder.chosen_keys()
        self._require_masks()
        chosen = set(keys)
        for subject in dict.fromkeys(map(subject_of, keys)):
            pairs = []
            with self.finder.failures.case(subject):
                pairs = list(self._pairs(subject, chosen))
            for prior, scan, change_mask in pairs:
                source = None
                with self.finder.failures.case(scan.key):
                    source = self._source(prior, scan, change_mask)
                if source:
                    yield source

    @cached_property
    def _changes(self) -> tuple[str, ...]:
        """The kinds to ask about. They come from the whole store, or a patient's questions would tell its answers."""
        if not self.change_mask:
            return (ANY_CHANGE, *CHANGES)
        masks = []
        for key in self.finder.store:
            if sequence_of(key) == self.change_mask:
                with suppress(DamageError):  # its own pair fails, if it is chosen
                    masks.append(self.finder.store[key])
        return _changes_named_by([mask for mask in masks if mask.kind == "mask"])

    def _require_masks(self) -> None:
        store = self.finder.store
        stored = {sequence_of(key) for key in store}
        for flag, name in (("--change-mask", self.change_mask), ("--mask", self.mask)):
            if name and name not in stored:
                raise InputError(f"{store.url} has no mask {name!r}. Check {flag} against `volgrid ls`.")

    def _pairs(self, subject: str, chosen: set[str]) -> Iterator[tuple[Scan, Scan, Scan | None]]:
        """An earlier scan, the later one of the same sequence, and the mask of what changed between them."""
        visits = self.finder.store.sessions(subject)
        if not self.change_mask:
            visits = [visit for visit in visits if self.mask in visit]
        if len(visits) < 2 or not any((self.change_mask or self.mask) in visit for visit in visits):
            self.finder.passed_over["of a subject without two visits and the mask"] += 1
            return
        visits = in_time_order(visits)
        for at, later in enumerate(visits[1:], start=1):
            change_mask = self._change_mask_of(visits, at)
            mask = change_mask if self.change_mask else later[self.mask or ""]
            if mask is None:
                continue
            for scan in self._asked_about(later, mask, chosen):
                name = sequence_of(scan.key)
                # A mask of change is about the last visit, whereas any visit's mask of lesions can be compared.
                candidates = visits[at - 1 : at] if self.change_mask else visits[:at]
                earlier = [visit for visit in candidates if name in visit]
                if earlier and self.finder.has_sequences(earlier[-1]) and self.finder.has_sequences(later):
                    yield earlier[-1][name], scan, change_mask
                else:
                    reason = LACKS_A_SEQUENCE if earlier else "whose sequence the earlier visit lacks"
                    self.finder.passed_over[reason] += 1

    def _change_mask_of(self, visits: list[Session], later: int) -> Scan | None:
        """It is stored with the later visit. Of only two, it can be with either."""
        name = self.change_mask
        if name is None:
            return None
        if name in visits[0] and name in visits[later]:
            _require_no_change_at_first(visits[0][name])
        if name in visits[later]:
            return visits[later][name]
        if name not in visits[0]:
            return None
        if len(visits) > 2:
            raise InputError(
                f"{visits[0][name].key} is with the first of {len(visits)} visits, so nothing says which change it "
                "shows. Move it to the later visit with `volgrid mv`."
            )
        return visits[0][name]

    def _asked_about(self, later: Session, mask: Scan, chosen: set[str]) -> list[Scan]:
        """The chosen images, or of those the one that the mask was drawn on. Several sequences are asked about once."""
        names = self.finder.sequences or later.sequences
        scans = [later[name] for name in names if name in later]
        images = [scan for scan in scans if scan.kind == "image" and scan.key in chosen]
        drawn_on = [scan for scan in images if sequence_of(scan.key) == sequence_of(mask.mask_of or "")]
        images = drawn_on or images
        return images[:1] if self.finder.sequences else images

    def _source(self, prior: Scan, scan: Scan, change_mask: Scan | None) -> QuestionSource | None:
        store = self.finder.store
        earlier, later = (store[session_of(one.key)] for one in (prior, scan))
        require_one_view(scan, prior)
        require_no_shift(prior, scan)
        for visit in (earlier, later):
            self.finder.require_showable(scan, visit)
        view = self.finder.view_of(scan)

        lesion_mask = later.get(self.mask or "")
        if change_mask is not None:
            pieces, has_changes = _marked_changes(change_mask, scan, view)
        else:
            pieces, has_changes = self._found_changes(earlier[self.mask or ""], later[self.mask or ""], scan, view)
        case = self._shown(pieces, scan, view)
        if has_changes and not len(case.boxes):
            self.finder.passed_over[NOT_SHOWN] += 1
            return None

        later_lesions = None
        if lesion_mask is not None:
            require_mask(lesion_mask)
            later_lesions = self._shown({"lesion": _lesion_pieces(lesion_mask, scan, view)}, scan, view)
        days = days_between(earlier.date, later.date)
        return self.finder.source(scan, case, PriorVisit(prior.key, days, self._changes, later_lesions))

    def _found_changes(self, before: Scan, after: Scan, scan: Scan, view: View) -> tuple[Pieces, bool]:
        """A lesion is outlined as the later visit has it, or if it has resolved, as the earlier one had it."""
        changes = compare_masks(self.finder.store, before, after).changes
        earlier_pieces = view_pieces(before, scan, view)
        later_pieces = view_pieces(after, scan, view)
        parts = defaultdict[str, list[Boxes]](list)
        for number, change in enumerate(changes):
            has_resolved = change.status == "resolved"
            pieces, rows = (earlier_pieces, change.before) if has_resolved else (later_pieces, change.after)
            if change.status in CHANGES and rows:
                own = pieces[np.isin(np.asarray(pieces.item), rows)]
                parts[change.status].append(own.replace(item=np.full(len(own), number)))
        return {status: Boxes.concatenate(parts[status]) for status in CHANGES if status in parts}, bool(parts)

    def _shown(self, pieces: Pieces, scan: Scan, view: View) -> ShownFindings:
        placed = [(Finding(label), pieces_on_frames(own, view)) for label, own in pieces.items() if len(own)]
        return ShownFindings.of_placed(scan, view, placed, self.finder.midline)


def _require_no_change_at_first(mask: Scan) -> None:
    require_mask(mask)
    if finding_labels(mask):
        raise InputError(
            f"{mask.key} marks something at the first visit, and a later one has that mask too, so it is no mask of "
            "what changed. If it has each visit's lesions, give it as --mask."
        )


def _marked_changes(mask: Scan, scan: Scan, view: View) -> tuple[Pieces, bool]:
    """Its pieces by their kind of change, and whether it marks any change at all."""
    require_mask(mask)
    values = defaultdict[str, list[int]](list)
    for value in _lesion_values(mask):
        label = _change_label(mask.names.get(value))
        if label not in _NO_CHANGE:
            values[label].append(value)
    pieces = view_pieces(mask, scan, view)
    by_label = {label: pieces[np.isin(np.asarray(pieces.label), own)] for label, own in values.items()}
    return by_label, bool(values)


def _changes_named_by(masks: Sequence[Scan]) -> tuple[str, ...]:
    """Masks of only new lesions, say, do not tell whether any have grown."""
    labels = set[str]()
    for mask in masks:
        values = {*finding_labels(mask), *mask.names} - {0, mask.label_set.ignore}
        labels.update(_change_label(mask.names.get(value)) for value in values)
    labels -= set(_NO_CHANGE)
    if not labels or not labels <= set(CHANGES):
        return (ANY_CHANGE,)
    named = tuple(change for change in CHANGES if change in labels)
    return (ANY_CHANGE, *named) if named == CHANGES else named


def _change_label(name: str | None) -> str:
    """A name such as "New lesions" is that kind of change. Any other name stays."""
    if name is None:
        return CHANGED
    kind = words(name).removesuffix("s").removesuffix(" lesion")
    return kind if kind in (*CHANGES, *_NO_CHANGE) else name_of(name)


def _lesion_values(mask: Scan) -> list[int]:
    return list(BoxSources.of_mask(mask).masks[0].names)


def _lesion_pieces(mask: Scan, scan: Scan, view: View) -> Boxes:
    pieces = view_pieces(mask, scan, view)
    return pieces[np.isin(np.asarray(pieces.label), _lesion_values(mask))]
