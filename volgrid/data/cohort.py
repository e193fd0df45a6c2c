"""Which sessions a dataset reads. Those that it could not read alike are refused at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from volgrid.data.preparation import Preparation, Seen, same_spacing
from volgrid.data.stores import StoreLike, opened
from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.grid import spacing_along
from volgrid.geometry.ids import same_label
from volgrid.geometry.labels import Labels, shared_labels
from volgrid.geometry.sides import other_side
from volgrid.lesions.sources import BoxSources, scan_named
from volgrid.store import Scan, Session
from volgrid.store.keys import natural_order, sequence_of
from volgrid.store.records import Value, When
from volgrid.store.snapshot import component_rows

P = TypeVar("P", bound=Preparation)
T = TypeVar("T")


class Visit(NamedTuple):
    """A session's chosen scans, its own `grid` in the subject's millimetres, and its metadata `fields`."""

    key: str
    date: When
    grid: Grid
    scans: dict[str, Scan]
    fields: dict[str, Value]

    def grid_to_cut(self, recipe: Preparation) -> Grid:
        """Its `grid` or, for a recipe that keeps to a scan's own axes, that of its first scan."""
        return next(iter(self.scans.values())).placed if recipe.own_axes else self.grid


@dataclass(frozen=True)
class Selection:
    """The sessions of `subjects` that match `where`, each with its targets: a `mask`, `boxes` and metadata `fields`."""

    subjects: Sequence[str] | None = None
    where: Mapping[str, Any] | None = None
    mask: str | None = None
    boxes: str | None = None
    fields: Sequence[str] = ()
    missing: str = "error"

    def __post_init__(self) -> None:
        for name in ("subjects", "fields"):
            if isinstance(given := getattr(self, name), str):
                raise InputError(f"{name} is a list of names, such as [{given!r}].")
        if self.missing not in ("error", "skip", "zeros"):
            raise InputError(f'missing is "error", "skip" or "zeros", not {self.missing!r}.')
        if not isinstance(self.where, Mapping | None):
            raise InputError(f'where is a dict of conditions, such as {{"site": "A"}}, not {self.where!r}.')

    def visits(self, store: StoreLike, sequences: Sequence[str]) -> tuple[list[Visit], list[str]]:
        """By subject and then by date; and the keys of the sessions that were skipped."""
        found = {session.key: self.visit(session, sequences) for session in self.sessions(store)}
        visits, skipped = list(filter(None, found.values())), [key for key in found if not found[key]]
        if unseen := [name for name in sequences if not any(name in visit.scans for visit in visits)]:
            raise InputError(
                f"{opened(store).url}: no usable session of these subjects has {unseen[0]!r} ({len(skipped)} were "
                "skipped). Check the names of the sequences, the mask and the fields against `volgrid ls`."
            )
        for name in self.fields:  # a batch needs one type
            kinds = {type(visit.fields[name]) for visit in visits}
            for visit in visits * (len(kinds) > 1):
                visit.fields[name] = (str if str in kinds else float)(visit.fields[name])
        return visits, skipped

    def sessions(self, store: StoreLike) -> list[Session]:
        store = opened(store)
        chosen = {key.rpartition("/")[0] for key in store.select(**self.where)} if self.where else None
        if chosen == set():
            raise InputError(f"{store.url}: no scan has {self.where}. Check the conditions against `volgrid ls`.")
        owners = sorted({key.partition("/")[0] for key in chosen}) if chosen else None
        subjects = dict.fromkeys(self.subjects if self.subjects is not None else owners or store.subjects)
        return [one for subject in subjects for one in store.sessions(subject) if not chosen or one.key in chosen]

    def visit(self, session: Session, sequences: Sequence[str]) -> Visit | None:
        """Zeros never stand in for a target: that would teach a network that the scan is healthy."""
        targets = [name for name in (self.mask, self.boxes) if name]
        scans = {name: session[name] for name in (*sequences, *targets) if name in session}
        if self.boxes and (annotated := scan_named(session, self.boxes, sequences)) is not None:
            scans[self.boxes] = annotated
        fields = {name: value for name in self.fields if (value := _field(name, scans, session)) is not None}
        absent = [name for name in (*sequences, *targets) if name not in scans]
        if self.missing == "error" and (lacking := absent or [name for name in self.fields if name not in fields]):
            has = f"sequence {lacking[0]!r}; it has {', '.join(session)}" if absent else f"metadata {lacking[0]!r}"
            raise InputError(f'{session.key} has no {has}. Check the name, or pass missing="skip".')
        needed = targets if self.missing == "zeros" and scans.keys() & sequences else (*sequences, *targets)
        if set(absent) & set(needed) or len(fields) < len(set(self.fields)):
            return None
        if self.mask:
            checked_mask(scans[self.mask])
        return Visit(
            session.key, session.date, session.placed([sequence_of(scan.key) for scan in scans.values()]), scans, fields
        )

    def box_sources(self, visit: Visit) -> BoxSources:
        """What `boxes` names, or else the findings of the scans that are read."""
        if not self.boxes:
            return BoxSources.of_findings(visit.scans.values())
        sources = BoxSources.named(visit.scans[self.boxes], self.boxes)
        for source in sources.masks:
            checked_mask(source.mask)
        return sources


def checked_mask(scan: Scan) -> Scan:
    if scan.kind != "mask":
        raise InputError(f"{scan.key} is stored as an image. Ingest it with `--kind mask`, or as a mask in a manifest.")
    if scan.ndim == 4 and scan.shape[0] > 1:
        raise InputError(f"{scan.key} has {scan.shape[0]} volumes. Give a mask with one label a voxel.")
    return scan


def completed(recipe: P, visits: list[Visit], selection: Selection) -> P:
    """With what the cohort says and the recipe does not: its labels, and what its scans are like. Nothing is fitted."""
    if selection.mask and not recipe.labels.values:
        recipe = replace(recipe, labels=_labels([visit.scans[selection.mask] for visit in visits]))
    if not recipe.box_labels:
        recipe = replace(recipe, box_labels=_box_labels(selection.box_sources(visit) for visit in visits))
    if recipe.seen:
        return recipe
    by_name = {name: [one.scans[name] for one in visits if name in one.scans] for name in recipe.sequences}
    channels = tuple(len(scans[0].channel_stats) for scans in by_name.values())
    modalities = tuple(_shared({scan.modality for scan in scans}) for scans in by_name.values())
    fourth_axes = tuple(_shared({scan.fourth_axis for scan in scans}) for scans in by_name.values())
    masks = {name: "labels" for name, scans in by_name.items() if any(scan.kind == "mask" for scan in scans)}
    seen = Seen(channels, modalities, *_geometry(recipe, visits), fourth_axes, had_spacing=visits[0].grid.has_spacing)
    return replace(recipe, normalise=recipe.normalise | masks, seen=seen)


def _shared(values: set[T | None]) -> T | None:
    """The one that all have, of those that have any."""
    known = values - {None}
    return known.pop() if len(known) == 1 else None


def have_spacing(visits: Sequence[Visit]) -> bool:
    """All must, or none."""
    without = [visit for visit in visits if not visit.grid.has_spacing]
    if 0 < len(without) < len(visits):
        raise InputError(
            f"{without[0].key} has no spacing and other sessions have one, so their items could differ in scale. "
            'Ingest its files with --spacing, or leave it out. spacing="native" mixes them on purpose.'
        )
    return not without


def _geometry(recipe: Preparation, visits: list[Visit]) -> tuple[tuple[float, ...] | None, str | None]:
    """The spacing and the orientation that all sessions share, where the recipe leaves them open."""
    turned, first = None if recipe.orientation == "native" else recipe.orientation, visits[0]
    spaced = recipe.spacing == "native" or have_spacing(visits)
    steps = [spacing_along(visit.grid_to_cut(recipe), turned)[-len(recipe.size) :] for visit in visits]
    usual = np.median(steps, axis=0)
    codes = first.grid_to_cut(recipe).axis_codes
    for visit, own in zip(visits, steps, strict=True):
        mirrored = recipe.orientation is None and visit.grid_to_cut(recipe).axis_codes != codes
        if mirrored or (recipe.spacing is None and not same_spacing(own, steps[0]) and not same_spacing(own, usual)):
            name = "orientation" if mirrored else "spacing"
            raise InputError(
                f"{first.key} is {first.grid} and {visit.key} is {visit.grid}, so their items would differ in {name}. "
                f'Pass a recipe= from Recipe.fit, or give {name}=. {name}="native" mixes them on purpose.'
            )
    return None if recipe.spacing or not spaced else tuple(usual.tolist()), None if recipe.orientation else codes


def _labels(masks: list[Scan]) -> Labels:
    """A label without a name is named by its number."""
    names, pairs = shared_labels({mask.key: mask.label_set for mask in masks})
    present = {value for mask in masks for value in component_rows(mask)[:, 6].astype(int).tolist()}
    numbers = {value: str(value) for value in present}
    return replace(masks[0].label_set, names=numbers | names, pairs=pairs)


def _box_labels(sessions: Iterable[BoxSources]) -> list[str]:
    """In one spelling each, with the twins that a mirror makes of them, and in an order that no split changes."""
    found = {label for sources in sessions for label in sources.labels}
    spellings = {same_label(label): label for label in sorted(found | set(map(other_side, found)))}
    return [spellings[name] for name in sorted(spellings, key=natural_order)]


def _field(name: str, scans: Mapping[str, Scan], session: Session) -> Value | None:
    for among in (scans, session):
        values = {scan.meta[name] for scan in among.values() if name in scan.meta}
        if len(values) > 1:
            raise InputError(f"The scans of {session.key} differ in {name!r}: {values}. Give them one value.")
        if values:
            return values.pop()
    return None
