"""What the `volgrid` attribute of a store's groups holds. docs/store-format.md describes each field."""

from itertools import product
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from volgrid.geometry.grid import Grid
from volgrid.geometry.nifti_forms import NiftiForms
from volgrid.store.fields import (
    Axis,
    FourthAxis,
    Kind,
    Maker,
    Matrix,
    PlainGrid,
    Regions,
    Registration,
    Stats,
    Value,
    When,
)

_ONCE_ASSUMED_1_MM = ("PNG", "JPEG", "fastMRI", "DICOM", "array")
_UNIT_STEPS = Grid.unoriented((1, 1, 1)).affine.tolist()
_Lengths = Annotated[tuple[Annotated[int, Meta(gt=0)], ...], Meta(min_length=3, max_length=4)]


class Layout(Struct, frozen=True):
    """An array's folder and as much of its own zarr.json as a read needs, which saves opening that file.

    `axes` has a letter for each. It is empty in formats 1 to 3, where a fourth axis is `c` for colour and else `t`.
    """

    path: Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]
    shape: _Lengths
    dtype: Annotated[str, Meta(pattern="^(u?int(8|16|32|64)|float(16|32|64)|complex(64|128))$")]
    chunks: _Lengths
    shards: _Lengths
    metadata_crc32c: int
    axes: Annotated[str, Meta(pattern="^([ct]?zyx)?$")] = ""

    def shard_places(self) -> list[tuple[int, ...]]:
        counts = [range(-(-length // shard)) for length, shard in zip(self.shape, self.shards, strict=True)]
        return list(product(*counts))

    def files(self) -> list[str]:
        return [*(".".join(map(str, ("c", *place))) for place in self.shard_places()), "zarr.json"]


class Voxels(Struct, frozen=True):
    """`components` has a row (x1, y1, z1, x2, y2, z2, label, voxel count) for each connected part of a mask.

    `counts` has the voxels of each of its labels, and `channel_stats` are of each volume where those are channels.
    """

    layout: Layout
    grid: PlainGrid
    stats: Stats
    components: list[list[int]]
    counts: dict[int, int] = {}
    channel_stats: list[Stats] = []

    @property
    def label_counts(self) -> dict[int, int]:
        """Before format 3, only the parts were counted."""
        counts = dict(self.counts)
        for *_, label, count in () if counts else self.components:
            counts[label] = counts.get(label, 0) + count
        return dict(sorted(counts.items()))


class Origin(Struct, frozen=True):
    """The file that a scan came from, without its name. `shape` is in the file's own order, (i, j, k, …).

    `padding` is the range of stored numbers that lie outside the field of view. `series` is a salted hash of a DICOM
    series' UID. `copy_of` is a hash of the record that a rename copied. `source` is a salted hash of the file's path
    or of the series. A DICOM file of labels gets a new UID when it is edited, so it has `path` as a second identity.
    `renamed` says that the user chose the key in place of its own. `source_digest` is the
    file's `digest`, where a person has changed the voxels since. `space` is NIfTI's code for what its affine leads to.
    `acquired` has the places of the source's slices, as slice indices, where those were uneven and were resampled.
    `forms` are those of a NIfTI file, which an export writes again. `spacing_given` says that the user gave the
    spacing.
    """

    format: str
    shape: tuple[int, ...]
    stamp: str
    digest: str
    time_step_s: float | None = None
    unit_mm: float = 1.0
    rgb: bool = False
    padding: tuple[float, float] | None = None
    series: str | None = None
    copy_of: str | None = None
    source: str | None = None
    renamed: bool = False
    path: str | None = None
    source_digest: str | None = None
    fourth_axis: FourthAxis | None = None
    space: int | None = None
    acquired: tuple[float, ...] = ()
    forms: NiftiForms | None = None
    spacing_given: bool = False

    def is_from(self, source: str | None, path: str | None) -> bool:
        return self.source == source or (path is not None and self.path == path)


class Annotations(Struct, frozen=True):
    """`grid` is the one that the boxes were drawn on, so that replacing the scan cannot move them unseen.

    Each of `box_sources` is "slice", "volume", the key of the mask that the box is round a part of, or "" where that
    is not known. `masks` has those whose labels are findings of the scan: some labels, or None for all. A sentence
    is "" where there is none.
    """

    grid: PlainGrid
    corners: Matrix
    box_labels: list[str]
    scores: list[float] | None
    labels: list[str]
    box_sources: list[str] = []
    box_sentences: list[str] = []
    label_sentences: list[str] = []
    masks: dict[str, list[int] | None] = {}


class BoxSetRecord(Struct, frozen=True):
    """A named set of boxes beside a scan's findings, in the voxels of `grid`. Its lists have an entry for each box.

    With a `slice_axis`, each box lies on one slice along that array axis; otherwise each is a 3D box. Boxes with the
    same number in `lesions` are one lesion. `link` is the strictness that joined them, and None if the maker gave the
    lesions. A box counts if its confidence, in `scores`, reaches `threshold`, which is None until it is chosen.
    `meta` tells the run that made the set, and whether the patient was used to train or to pick thresholds.
    """

    grid: PlainGrid
    maker: Maker
    corners: Matrix
    labels: list[str]
    scores: list[float] | None
    lesions: list[int]
    slice_axis: Axis | None
    link: float | None = None
    threshold: float | None = None
    meta: dict[str, Value] = {}


class Uptake(Struct, frozen=True):
    """The factor to body-weight SUV: one, or one for each slice of each volume. `missing` says why there is none."""

    factors: list[float] = []
    missing: str | None = None


class ScanRecord(Struct, frozen=True):
    """A registered scan without `aligned` voxels lay on the reference grid already."""

    native: Voxels
    origin: Origin
    kind: Kind
    slope: float
    intercept: float
    modality: str | None = None
    date: When = None
    mask_of: str | None = None
    annotations: Annotations | None = None
    registration: Registration | None = None
    aligned: Voxels | None = None
    meta: dict[str, Value] = {}
    names: dict[int, str] = {}
    coarse: Voxels | None = None
    maker: Maker = "file"
    units: str | None = None
    uptake: Uptake | None = None
    sentences: dict[int, str] = {}
    regions: Regions | None = None
    box_sets: dict[str, BoxSetRecord] = {}

    @property
    def arrays(self) -> list[Voxels]:
        return [voxels for voxels in (self.native, self.aligned, self.coarse) if voxels]


def upgraded(record: ScanRecord, format_: int) -> ScanRecord:
    """A record of an earlier format, with what that left unsaid."""
    if format_ < 3:
        record = _in_format_3(record)
    grid = record.native.grid
    if not grid.oriented and grid.affine == _UNIT_STEPS and record.origin.format in _ONCE_ASSUMED_1_MM:
        record = replace(record, native=replace(record.native, grid=replace(grid, has_spacing=False)))
    return record


def _in_format_3(record: ScanRecord) -> ScanRecord:
    origin, registration, drawn = record.origin, record.registration, record.annotations
    if len(record.native.layout.shape) == 4:
        timed = not origin.rgb and (origin.format == "DICOM" or origin.time_step_s not in (None, 1.0))
        origin = replace(origin, fourth_axis="time" if timed else "channel")
    if registration and registration.doubt and registration.method != "given":
        registration = replace(registration, withheld=True)
    if drawn:
        unknown = [""] * len(drawn.corners)
        drawn = replace(drawn, box_sources=unknown, box_sentences=unknown, label_sentences=[""] * len(drawn.labels))
    maker = "person" if origin.format == "array" else "file"
    return replace(record, origin=origin, registration=registration, annotations=drawn, maker=maker)


class Reference(Struct, frozen=True):
    key: str
    grid: PlainGrid


class SubjectRecord(Struct, frozen=True):
    """`meta` is what new scans start with, by session, and under "" for all sessions.

    `patient` is a salted hash of a DICOM subject's PatientID, and `moved_to` is what the subject was renamed to.
    """

    reference: Reference | None = None
    masked_first_day: int | None = None
    meta: dict[str, dict[str, Value]] = {}
    patient: str | None = None
    moved_to: str | None = None


class StoreRecord(Struct, frozen=True):
    """The root says only which format it has."""
