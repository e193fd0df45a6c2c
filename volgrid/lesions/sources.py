"""What a name stands for, where boxes are wanted: a mask, a scan's findings, or a box set."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.store import Scan, Session
from volgrid.store.annotations import box_set_of, finding_labels, linked_masks
from volgrid.store.keys import sequence_of


class MaskSource(NamedTuple):
    """The labels of a mask that are lesions, with the name of each."""

    mask: Scan
    names: dict[int, str]


class DrawnSource(NamedTuple):
    """Boxes in the voxels of `scan`. Those that are `on_slices` each lie on one slice along `axis`, and the others are
    3D boxes. Their `item`, if they have one, says which lesion each is of."""

    scan: Scan
    boxes: Boxes
    on_slices: NDArray[np.bool_]
    axis: int = 0


class BoxSources(NamedTuple):
    """Unless they were `reviewed`, having no box does not mean that a scan has no lesion."""

    masks: list[MaskSource]
    drawn: list[DrawnSource]
    reviewed: bool

    @property
    def labels(self) -> set[str]:
        of_masks = {name for source in self.masks for name in source.names.values()}
        return of_masks | {str(label) for source in self.drawn for label in np.asarray(source.boxes.label)}

    @classmethod
    def of_findings(cls, scans: Iterable[Scan]) -> "BoxSources":
        """A linked mask stands in place of the boxes round its parts. One that several scans link counts once."""
        masks: dict[str, MaskSource] = {}
        drawn = []
        reviewed = False
        for scan in scans:
            reviewed |= scan.reviewed
            boxes, kinds = scan.boxes, np.array(scan.box_kinds, str)
            linked = [MaskSource(mask, names) for mask, names in linked_masks(scan)]
            if all(source.mask.shape[:-3] in ((), (1,)) for source in linked):  # several volumes have no one outline
                boxes, kinds = boxes[kinds != "mask"], kinds[kinds != "mask"]
                for mask, names in linked:
                    masks.setdefault(mask.key, MaskSource(mask, {})).names.update(names)
            drawn.append(DrawnSource(scan, boxes, kinds == "slice"))
        return cls(list(masks.values()), drawn, reviewed)

    @classmethod
    def of_mask(cls, mask: Scan) -> "BoxSources":
        """A label without a name is called by its number."""
        if mask.shape[:-3] not in ((), (1,)):
            raise InputError(f"{mask.key} has {mask.shape[0]} volumes. Give a mask with one label a voxel.")
        values = finding_labels(mask)
        return cls([MaskSource(mask, {value: mask.names.get(value, str(value)) for value in values})], [], True)

    @classmethod
    def of_box_set(cls, scan: Scan, name: str, *, faint_too: bool = False) -> "BoxSources":
        """The boxes that reach the set's threshold, or all of them."""
        boxes = scan.box_sets[name] if faint_too else scan.box_sets.counted(name)
        box_set = box_set_of(scan, name)
        on_slices = box_set.slice_axis is not None and box_set.grid.matches(scan.grid)
        return cls([], [DrawnSource(scan, boxes, np.full(len(boxes), on_slices), box_set.slice_axis or 0)], True)

    @classmethod
    def named(cls, scan: Scan, name: str) -> "BoxSources":
        """`scan` is the one that `scan_named` gave for that name."""
        if name != sequence_of(scan.key):
            return cls.of_box_set(scan, name)
        if scan.kind == "mask" and not scan.reviewed:
            return cls.of_mask(scan)
        return cls.of_findings([scan])


def scan_named(session: Session, name: str, preferred: Sequence[str] = ()) -> Scan | None:
    """The session's scan of that name, or else one with a box set of that name: a `preferred` sequence if it can."""
    sequences = [sequence for sequence in (*preferred, *session) if sequence in session]
    owners = [session[sequence] for sequence in sequences if name in session[sequence].box_sets]
    with_set = owners[0] if owners else None
    if len(owners) > 1 and sequence_of(owners[0].key) not in preferred:
        raise InputError(f"{owners[0].key} and {owners[1].key} both have a box set {name}. Rename one with `mv`.")
    if with_set is not None and name in session:
        raise InputError(
            f"{name} is both a scan of {session.key} and a box set of {with_set.key}. Rename one with `mv`."
        )
    return session.get(name, with_set)
