"""Finds the sessions that a dataset will read, and refuses at once those that it could not."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from volgrid.data import grids
from volgrid.data.foreground import foreground_rule
from volgrid.data.grids import Placed
from volgrid.data.levels import Rules, levels_of, rule_for
from volgrid.data.visits import BoxSet, Lesions, Outlines, Source, Visit
from volgrid.errors import InputError
from volgrid.geometry import Boxes, Grid
from volgrid.geometry.moving import moved_boxes
from volgrid.geometry.respacing import checked_orientation
from volgrid.store import Scan, Session, Store
from volgrid.store.records import GridRecord, Matrix
from volgrid.store.snapshot import component_rows, layout_of

Missing = Literal["error", "skip", "zeros"]
Where = Mapping[str, Any] | None


@dataclass(slots=True)
class Selection:
    """What is asked of each session. `visits` settles what depends on the cohort, and fills in the last three fields.

    With `native`, items come from the scans' native voxels, and otherwise from their aligned copies. With `classes`,
    the lesions are always the parts of `mask`.
    """

    sequences: Sequence[str]
    mask: str | None
    boxes: str | None
    missing: Missing
    normalise: Rules
    where: Where = None
    spacing: Any = None
    orientation: str | None = None
    native: bool = False
    classes: bool = False
    skipped: list[str] = field(default_factory=list)
    channels: dict[str, int] = field(default_factory=dict)
    mask_dtype: type = np.uint8

    def __post_init__(self) -> None:
        if isinstance(self.sequences, str) or not len(self.sequences):
            raise InputError(f'sequences is a list of names, such as ["T1", "FLAIR"], not {self.sequences!r}.')
        if self.missing not in ("error", "skip", "zeros"):
            raise InputError(f'missing is "error", "skip" or "zeros", not {self.missing!r}.')
        if not isinstance(self.where, Mapping | None):
            raise InputError(f'where is a dict of conditions, such as {{"site": "A"}}, not {self.where!r}.')
        self.spacing = grids.checked_spacing(self.spacing)
        self.orientation = None if self.orientation is None else checked_orientation(self.orientation)
        self.native |= bool(self.spacing or self.orientation)

    def visits(self, store: Store, subjects: Sequence[str] | None) -> Iterator[Visit]:
        """By subject, and then by date."""
        sessions: Iterable[Session] = self._sessions(store, subjects)
        by_foreground = [name for name in self.sequences if str(rule_for(name, self.normalise)) == "foreground"]
        if self.spacing == "median" or by_foreground:
            sessions = list(sessions)
            self._settle([self._placed(session) for session in sessions], by_foreground)
        return map(self._visit, sessions)

    def _sessions(self, store: Store, subjects: Sequence[str] | None) -> Iterator[Session]:
        if isinstance(subjects, str):
            raise InputError(f"subjects is a list of names, such as [{subjects!r}].")
        chosen = {key.rpartition("/")[0] for key in store.select(**self.where)} if self.where else None
        if chosen == set():
            raise InputError(f"{store.url}: no scan has {self.where}. Check the conditions against `volgrid ls`.")
        if subjects is None:
            owners = chosen and {key.partition("/")[0] for key in chosen}
            subjects = [subject for subject in store.subjects if not owners or subject in owners]
        seen: set[str] = set()
        for subject in dict.fromkeys(subjects):
            for session in store.sessions(subject):
                if chosen and session.key not in chosen:
                    continue
                if self._usable(session):
                    seen.update(session)
                    yield session
                else:
                    self.skipped.append(session.key)
        if unseen := [name for name in self.sequences if name not in seen]:
            raise InputError(
                f"{store.url}: no usable session of these subjects has {unseen[0]!r} ({len(self.skipped)} were "
                "skipped). Check the names of the sequences and the mask against `volgrid ls`."
            )

    def _usable(self, session: Session) -> bool:
        """Zeros never stand in for a mask or for boxes: that would teach a network that the scan is healthy."""
        targets = [name for name in (self.mask, self.boxes) if name]
        absent = [name for name in (*self.sequences, *targets) if name not in session]
        if absent and self.missing == "error":
            raise InputError(
                f"{session.key} has no sequence {absent[0]!r}; it has {', '.join(session)}. "
                'Check the name, or pass missing="skip" or missing="zeros".'
            )
        if self.missing == "zeros":
            return all(name in session for name in targets) and any(name in session for name in self.sequences)
        return not absent

    def _placed(self, session: Session) -> tuple[Grid, dict[str, Placed]]:
        names = [name for name in (*self.sequences, self.mask, self.boxes) if name and name in session]
        if self.native:
            grid, placed = grids.native_scans(session, names, any_grids=self.spacing is not None)
        else:
            scans = session.aligned(names)
            grid, placed = scans[0].grid, [Placed(scan, scans[0].grid.affine) for scan in scans]
        return grid, dict(zip(names, placed, strict=True))

    def _settle(self, cohort: list[tuple[Grid, dict[str, Placed]]], by_foreground: list[str]) -> None:
        if self.spacing == "median":
            self.spacing = grids.median_spacing((grid for grid, _ in cohort), self.orientation)
        if not by_foreground:
            return
        if not self.mask:
            raise InputError(
                'normalise="foreground" needs a mask= that marks the foreground. For scans without one, pass the '
                "training dataset's `normalise`."
            )
        rules = {name: rule_for(name, self.normalise) for name in self.sequences}
        for name in by_foreground:
            pairs = [(scans[name], scans[self.mask]) for _, scans in cohort if name in scans]
            rules[name] = foreground_rule([(image, _checked_mask(mask)) for image, mask in pairs])
        self.normalise = rules

    def _visit(self, session: Session) -> Visit:
        grid, scans = self._placed(session)
        grid = grids.target_grid(session.key, grid, self.spacing, self.orientation)
        mask = _checked_mask(scans[self.mask]) if self.mask else None
        if mask and (mask.scan.stats.min < 0 or mask.scan.stats.max > 255):
            self.mask_dtype = np.int32
        drawn = scans[self.boxes] if self.boxes else None
        boxes: list[BoxSet] | Outlines
        if drawn and drawn.scan.kind == "mask" and not drawn.scan.reviewed:
            boxes, reviewed = [BoxSet(*_columns(_rows(drawn.scan.components)))], True
            lesions = self._parts(drawn, grid)
            if self.native:
                boxes = Outlines(self._source(_checked_mask(drawn), grid, None), dict(drawn.scan.names))
        else:
            annotated = [drawn] if drawn else list(scans.values())
            boxes, reviewed = self._annotations(annotated, grid), any(one.scan.reviewed for one in annotated)
            lesions = Lesions([row for one in boxes for row in _on_grid(one.boxes, one.from_grid, grid)])
        if mask and (self.classes or not lesions.rows):
            lesions = self._parts(mask, grid)
        images = [self._image(name, scans[name], grid) if name in scans else None for name in self.sequences]
        labels = mask and self._source(mask, grid, None)
        return Visit(session.key, session.date, GridRecord.of(grid), images, labels, boxes, reviewed, lesions)

    def _annotations(self, annotated: list[Placed], grid: Grid) -> list[BoxSet]:
        """A box that several scans of one grid have counts once."""
        by_grid: dict[str, tuple[Matrix | None, dict[Any, None]]] = {}
        for one in annotated:
            from_grid = self._from_grid(one, grid)
            by_grid.setdefault(str(from_grid), (from_grid, {}))[1].update(dict.fromkeys(_rows(one.scan.boxes)))
        return [BoxSet(*_columns(rows), from_grid) for from_grid, rows in by_grid.values()]

    def _parts(self, mask: Placed, grid: Grid) -> Lesions:
        parts = mask.scan.components
        if not (self.native or self.classes):
            return Lesions(parts.corners.tolist())
        source = self._source(mask, grid, None, finest=True)
        rows = component_rows(mask.scan)
        shown = moved_boxes(parts.replace(item=np.arange(len(rows))), source.to_grid, grid.shape)
        return Lesions(rows[np.asarray(shown.item, np.int64)].tolist(), source)

    def _image(self, name: str, image: Placed, grid: Grid) -> Source:
        count = image.scan.shape[0] if image.scan.ndim == 4 else 1
        if self.channels.setdefault(name, count) != count:
            raise InputError(
                f"{image.scan.key} has {count} volumes along its fourth axis, and earlier scans of {name} have "
                f"{self.channels[name]}. Leave its subject out."
            )
        return self._source(image, grid, self.normalise)

    def _source(self, placed: Placed, grid: Grid, rules: Rules, *, finest: bool = False) -> Source:
        scan, coarse = placed.scan, placed.coarse(grid) if self.spacing and not finest else None
        layout, from_grid = coarse or (layout_of(scan), self._from_grid(placed, grid))
        return Source(scan.key, layout, levels_of(scan, rules), from_grid)

    def _from_grid(self, placed: Placed, grid: Grid) -> Matrix | None:
        return placed.from_grid(grid) if self.native else None


def _checked_mask(mask: Placed) -> Placed:
    scan: Scan = mask.scan
    if scan.kind != "mask":
        raise InputError(f"{scan.key} is stored as an image. Ingest it with `--kind mask`, or as a mask in a manifest.")
    if scan.ndim == 4 and scan.shape[0] > 1:
        raise InputError(f"{scan.key} has {scan.shape[0]} volumes. Give a mask with one label a voxel.")
    return mask


def _rows(boxes: Boxes) -> list[tuple[tuple[float, ...], str]]:
    return list(zip(map(tuple, boxes.corners.tolist()), map(str, np.asarray(boxes.label)), strict=True))


def _columns(rows: Iterable[tuple[tuple[float, ...], str]]) -> tuple[Matrix, list[str]]:
    return [list(corners) for corners, _ in rows], [label for _, label in rows]


def _on_grid(boxes: Boxes, from_grid: Matrix | None, grid: Grid) -> Any:
    return (boxes if from_grid is None else moved_boxes(boxes, np.linalg.inv(from_grid), grid.shape)).corners.tolist()
