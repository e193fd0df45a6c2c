"""Which sessions a dataset reads. Those that it could not read alike are refused at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal, NamedTuple, TypeVar, get_args

import numpy as np

from volgrid.data.baselines import with_baselines
from volgrid.data.preparation import Preparation, TrainingScans, same_spacing
from volgrid.errors import InputError
from volgrid.geometry import Grid
from volgrid.geometry.grid import spacing_along
from volgrid.geometry.ids import same_label
from volgrid.geometry.labels import Labels, shared_labels
from volgrid.geometry.sides import other_side
from volgrid.lesions.sources import BoxSources, scan_named
from volgrid.store import Scan, Session, Store
from volgrid.store.fields import Value, When
from volgrid.store.keys import natural_order, sequence_of, session_of, subject_of
from volgrid.store.listing import component_rows, preloaded
from volgrid.store.subset import Subset, is_pattern, matching_subjects

P = TypeVar("P", bound=Preparation)
T = TypeVar("T")

Missing = Literal["error", "skip", "zeros"]


class Visit(NamedTuple):
    """A session's chosen scans, its own `grid` in the subject's millimetres, and its metadata `fields`.

    `store` is the one that they were looked up in, which may have its other records in memory.
    """

    store: Store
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
    """The sessions of `subjects` that match `where`, each with its targets: a `mask`, `boxes` and metadata `fields`.

    `subjects` are names or patterns such as "p1*". `missing` says what becomes of a session that lacks something.
    """

    subjects: Sequence[str] | None = None
    where: Mapping[str, object] | None = None
    _: KW_ONLY
    mask: str | None = None
    boxes: str | None = None
    fields: Sequence[str] = ()
    missing: Missing = "error"

    def __post_init__(self) -> None:
        checked = Subset(self.subjects, self.where)
        object.__setattr__(self, "subjects", checked.subjects)
        if isinstance(self.fields, str):
            raise InputError(f"fields is a list of names, such as [{self.fields!r}].")
        if self.missing not in get_args(Missing):
            raise InputError(f'missing is "error", "skip" or "zeros", not {self.missing!r}.')


def chosen_sessions(store: Store, subset: Subset) -> list[Session]:
    """By subject, in the order that they are asked for, and then by date."""
    store = preloaded(store, subset.subjects)
    if not subset.where:
        subjects = store.subjects if subset.subjects is None else _named_subjects(store, subset.subjects)
        return [session for subject in subjects for session in store.sessions(subject)]
    matching = {session_of(key) for key in Subset(where=subset.where).keys(store)}
    if not matching:
        raise InputError(f"{store.url}: no scan has {subset.where}. Check the conditions against `volgrid ls`.")
    if subset.subjects is None:
        subjects = sorted(set(map(subject_of, matching)))
    else:
        subjects = _named_subjects(store, subset.subjects)
    return [session for subject in subjects for session in store.sessions(subject) if session.key in matching]


def _named_subjects(store: Store, names: Sequence[str]) -> list[str]:
    """Only a pattern needs the list of all subjects, which is slow to read in a large store."""
    if any(is_pattern(str(name)) for name in names):
        return matching_subjects(names, store.subjects, store.url)
    return list(dict.fromkeys(names))


def chosen_visits(
    store: Store, selection: Selection, sequences: Sequence[str], *, as_series: bool = False
) -> tuple[list[Visit], list[str]]:
    """In the order of `chosen_sessions`; and the keys of the sessions that were skipped.

    `as_series`, the visits that lead up to a target of change need none of their own.
    """
    # Whether a series' target is one of change is decided by the whole store.
    store = preloaded(store, None if as_series else selection.subjects)
    sessions = chosen_sessions(store, Subset(selection.subjects, selection.where))
    baselines = set[str]()
    if as_series:
        targets = [name for name in (selection.mask, selection.boxes) if name]
        sessions, baselines = with_baselines(store, sessions, targets, sequences, skip=selection.missing != "error")
    visits, skipped = [], []
    for session in sessions:
        visit = _visit(store, session, selection, sequences, needs_targets=session.key not in baselines)
        if visit is None:
            skipped.append(session.key)
        else:
            visits.append(visit)
    for name in sequences:
        if not any(name in visit.scans for visit in visits):
            raise InputError(
                f"{store.url}: no usable session of these subjects has {name!r} ({len(skipped)} were "
                "skipped). Check the names of the sequences, the mask and the fields against `volgrid ls`."
            )
    for name in selection.fields:
        _give_one_type(visits, name)
    return visits, skipped


def _give_one_type(visits: list[Visit], field: str) -> None:
    """A batch needs all the values of a field to have one type."""
    kinds = {type(visit.fields[field]) for visit in visits}
    if len(kinds) > 1:
        convert = str if str in kinds else float
        for visit in visits:
            visit.fields[field] = convert(visit.fields[field])


def _visit(
    store: Store, session: Session, selection: Selection, sequences: Sequence[str], *, needs_targets: bool
) -> Visit | None:
    """None for a session that is skipped."""
    targets = [name for name in (selection.mask, selection.boxes) if name]
    scans = {name: session[name] for name in (*sequences, *targets) if name in session}
    if selection.boxes:
        annotated = scan_named(session, selection.boxes, sequences)
        if annotated is not None:
            scans[selection.boxes] = annotated
    if not needs_targets:
        targets = []
    values = {name: _field(name, scans, session) for name in selection.fields}
    fields = {name: value for name, value in values.items() if value is not None}

    absent_scans = [name for name in (*sequences, *targets) if name not in scans]
    absent_fields = [name for name in selection.fields if name not in fields]
    if selection.missing == "error":
        _refuse_absent(session, absent_scans, absent_fields)
    # Zeros never stand in for a target: that would teach a network that the scan is healthy.
    has_targets = all(name in scans for name in targets)
    has_an_input = any(name in scans for name in sequences)
    takes_zeros = selection.missing == "zeros" and has_targets and has_an_input
    if absent_fields or (absent_scans and not takes_zeros):
        return None
    if selection.mask in scans:
        checked_mask(scans[selection.mask])
    grid = session.placed([sequence_of(scan.key) for scan in scans.values()])
    return Visit(store, session.key, session.date, grid, scans, fields)


def _refuse_absent(session: Session, scans: list[str], fields: list[str]) -> None:
    advice = 'Check the name, or pass missing="skip".'
    if scans:
        raise InputError(f"{session.key} has no sequence {scans[0]!r}; it has {', '.join(session)}. {advice}")
    if fields:
        raise InputError(f"{session.key} has no metadata {fields[0]!r}. {advice}")


def box_sources(visit: Visit, selection: Selection) -> BoxSources:
    """What the selection's `boxes` names, or else the findings of the scans that are read."""
    if not selection.boxes:
        return BoxSources.of_findings(visit.scans.values())
    if selection.boxes not in visit.scans:  # a baseline
        return BoxSources([], [], reviewed=False)
    sources = BoxSources.named(visit.scans[selection.boxes], selection.boxes)
    for source in sources.masks:
        checked_mask(source.mask)
    return sources


def masks_of(visits: Iterable[Visit], name: str) -> list[Scan]:
    """Of those that have it. Only the baselines of a series do not."""
    return [visit.scans[name] for visit in visits if name in visit.scans]


def checked_mask(scan: Scan) -> Scan:
    if scan.kind != "mask":
        raise InputError(f"{scan.key} is stored as an image. Ingest it with `--kind mask`, or as a mask in a manifest.")
    if scan.ndim == 4 and scan.shape[0] > 1:
        raise InputError(f"{scan.key} has {scan.shape[0]} volumes. Give a mask with one label a voxel.")
    return scan


def completed(recipe: P, visits: list[Visit], selection: Selection) -> P:
    """With what the cohort says and the recipe does not: its labels, and what its scans are like. Nothing is fitted."""
    if selection.mask and not recipe.labels.values:
        recipe = replace(recipe, labels=_labels(masks_of(visits, selection.mask)))
    if not recipe.box_labels:
        recipe = replace(recipe, box_labels=_box_labels(box_sources(visit, selection) for visit in visits))
    if recipe.seen:
        return recipe
    by_name = {name: [one.scans[name] for one in visits if name in one.scans] for name in recipe.sequences}
    channels = tuple(len(scans[0].channel_stats) for scans in by_name.values())
    modalities = tuple(_shared({scan.modality for scan in scans}) for scans in by_name.values())
    fourth_axes = tuple(_shared({scan.fourth_axis for scan in scans}) for scans in by_name.values())
    masks = {name: "labels" for name, scans in by_name.items() if any(scan.kind == "mask" for scan in scans)}
    seen = TrainingScans(
        channels, modalities, *_geometry(recipe, visits), fourth_axes, had_spacing=visits[0].grid.has_spacing
    )
    return replace(recipe, normalise={**recipe.normalise, **masks}, seen=seen)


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
    first = visits[0]
    turned = None if recipe.orientation == "native" else recipe.orientation
    spaced = recipe.spacing == "native" or have_spacing(visits)
    steps = [spacing_along(visit.grid_to_cut(recipe), turned)[-len(recipe.size) :] for visit in visits]
    usual = np.median(steps, axis=0)
    codes = first.grid_to_cut(recipe).axis_codes
    for visit, own in zip(visits, steps, strict=True):
        mirrored = recipe.orientation is None and visit.grid_to_cut(recipe).axis_codes != codes
        rescaled = recipe.spacing is None and not same_spacing(own, steps[0]) and not same_spacing(own, usual)
        if mirrored or rescaled:
            name = "orientation" if mirrored else "spacing"
            raise InputError(
                f"{first.key} is {first.grid} and {visit.key} is {visit.grid}, so their items would differ in {name}. "
                f'Pass a recipe= from Recipe.fit, or give {name}=. {name}="native" mixes them on purpose.'
            )
    spacing = tuple(usual.tolist()) if spaced and not recipe.spacing else None
    orientation = None if recipe.orientation else codes
    return spacing, orientation


def _labels(masks: list[Scan]) -> Labels:
    """A label without a name is named by its number."""
    names, pairs = shared_labels({mask.key: mask.label_set for mask in masks})
    present = {value for mask in masks for value in component_rows(mask)[:, 6].astype(int).tolist()}
    numbers = {value: str(value) for value in present}
    return replace(masks[0].label_set, names=numbers | names, pairs=pairs)


def _box_labels(sessions: Iterable[BoxSources]) -> tuple[str, ...]:
    """In one spelling each, with the twins that a mirror makes of them, and in an order that no split changes."""
    found = {label for sources in sessions for label in sources.labels}
    spellings = {same_label(label): label for label in sorted(found | set(map(other_side, found)))}
    return tuple(spellings[name] for name in sorted(spellings, key=natural_order))


def _field(name: str, scans: Mapping[str, Scan], session: Session) -> Value | None:
    for among in (scans, session):
        values = {scan.meta[name] for scan in among.values() if name in scan.meta}
        if len(values) > 1:
            raise InputError(f"The scans of {session.key} differ in {name!r}: {values}. Give them one value.")
        if values:
            return values.pop()
    return None
