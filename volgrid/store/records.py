"""What the `volgrid` attribute of a store's groups holds.

Each record has `format`, and `crc32c`: the CRC-32C of its other fields, as MessagePack with sorted keys. OME-Zarr 0.5
cannot turn or flip a grid, so the affine is in the record. The `ome` attribute has each array's spacing and its origin
along its own axes, so scans whose axes run the same way overlay in a viewer.

The fields of a scan:
- `native`, `aligned`: voxels, as below. `aligned` is null if the scan is not registered or lay on the reference grid
  already.
- `coarse`: voxels at a coarser spacing on the native axes, from `store.coarsen`; or null. They are the second level of
  the OME-Zarr image.
- `kind`: `image` or `mask`.
- `maker`: `file`, `person` or `prediction`.
- `units`, `uptake`: the units of the real values; and for DICOM PET the `factors` to SUV (one, or one for each slice of
  each volume) or why they are `missing`.
- `slope`, `intercept`: a real value is stored × slope + intercept.
- `modality`, `mask_of`: a DICOM code, and the key of a mask's scan; or null.
- `date`: YYYY-MM-DD, days from the subject's first stored DICOM visit, or null.
- `origin`: the source's `format`, `shape` as (i, j, k, …), `time_step_s`, `unit_mm` and `rgb`; a `stamp` of its files'
  sizes and times, and a `digest` of its voxels and grid; `padding`, the range of stored numbers outside the field of
  view; `series`, a salted hash of its DICOM series' UID; `copy_of`, a hash of the record that a rename copied;
  `source`, a salted hash of the file's path or of the DICOM series, and for DICOM labels `path` too; `renamed`;
  `source_digest`, the file's digest once a person has changed the voxels; `fourth_axis`; `space`, NIfTI's sform code;
  `forms`, a NIfTI file's sform and qform with their codes, or null; `spacing_given`, if the user gave the spacing; and
  `acquired`, the places of uneven slices that were resampled.
- `meta`: metadata: text, numbers and booleans by name.
- `names`, `sentences`, `regions`: a mask's label names and sentences by value; and null, or its `regions`, `ignore` and
  `painted`.
- `annotations`: null if never reviewed; else the `grid` drawn on, `corners` (x1 y1 z1 x2 y2 z2 on voxel edges),
  `box_labels`, `box_sentences`, `scores` and `box_sources` (`slice`, `volume`, a mask's key, or empty if unknown);
  `labels` and `label_sentences` of the whole scan; and the linked `masks`, each with its linked labels or null for all.
- `box_sets`: by name: the `grid` drawn on, the `maker`, and for each box its `corners`, `labels`, `scores` (or null)
  and `lesions`; `slice_axis`, or null for 3D boxes; the `link` that joined its slices and the `threshold` that was
  picked, or null; and `meta`.
- `registration`: null, or `method` (`reference`, `shared-grid`, `headers`, `rigid`, `given`, `follows`), the `fixed`
  scan, `transform` (4×4, from RAS mm of the reference to RAS mm of the native scan), `quality`, `doubt`, the step from
  `fixed` that was `found` or given, whether a user `decided`, and `withheld`, which marks a doubtful transform of an
  earlier format.

The fields of voxels:
- `layout`: the array's `path`, `shape`, `dtype`, `chunks`, `shards` and `axes`, and the CRC-32C of its `zarr.json` as
  `metadata_crc32c`.
- `grid`: `shape`; `affine`, from (slice, row, column) of a voxel's centre to RAS mm; `oriented`, which is false if the
  affine has no patient orientation; and `has_spacing`, which is false if it counts voxels.
- `stats`: `count`, `min`, `max`, `mean`, `std` and `percentiles` of the finite real values that are not padding, and
  the same without zeros as `nonzero`.
- `counts`, `channel_stats`: the voxels of each label of a mask; and `stats` for each channel of an image.
- `likeness`: for an image, the numbers of `volgrid.store.likeness`, by which a training scan is known in another
  format; or null.
- `components`: for a mask, up to 1,000 of its 26-connected parts, as x1 y1 z1 x2 y2 z2, label, voxel count, largest
  first. Each label's largest part is kept before any label's second.

A subject's record has `reference` (a `key` and a `grid`, or null); `masked_first_day`, the date of DICOM day 0 under a
mask made from the salt; `patient`, a salted hash of its PatientID; `meta` for its later scans, by session; and
`moved_to`, its new name after a rename.

Format 3 lacks `box_sets`, `has_spacing`, `axes`, `likeness` and the OME-Zarr translation. Its scans that have no
orientation and steps of 1 are read as having no spacing, unless their format states one. It keeps the salt itself in
`_volgrid/salt`, which the first write moves to the user's folder.

Format 2 also lacks the fields for makers, sources, units, sentences, regions, counts, channels and decisions. A scan
that `store.write` made counts as made by a person, since the record does not say whether it is a prediction or a
correction of one. A box counts as drawn on a slice if it is one slice thick. A doubtful transform is `withheld`: it is
not used until it is accepted.

Format 1 also has no copies of records, and no `meta`, `names`, `coarse`, `padding`, `series` or `copy_of`. Its catalog
is files of keys, one a line, each named by the first 32 hex digits of its SHA-256: `.announced` before a commit, and
`.stored` after.

Reading a store of an earlier format changes nothing. The first write raises the root's number to 4 and replaces format
1's catalog, after which earlier releases refuse the store. Arrays stay as they are, and a record keeps its old form
until it changes; `check --repair` gives every record a copy. To add sources, units, SUV and header metadata to scans
from before, ingest their files again, which rewrites no voxels. `tests/store/format-1` to `format-4` hold small stores
that every release must read.
"""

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

    @staticmethod
    def shard_file(place: tuple[int, ...]) -> str:
        return ".".join(map(str, ("c", *place)))

    def files(self) -> list[str]:
        return [*map(self.shard_file, self.shard_places()), "zarr.json"]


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
    likeness: list[float] | None = None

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
