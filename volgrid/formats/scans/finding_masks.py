"""ReXGroundingCT's files: a `dataset.json` of sentences, and for each case a NIfTI whose first axis is the finding."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.formats.scans.suffixes import split_name
from volgrid.formats.scans.volume import Volume, reading
from volgrid.geometry import Grid
from volgrid.geometry.scaling import real_values

FORMAT = "ReXGroundingCT"


class FindingCase(NamedTuple):
    """`path` is that of the case's masks, and `split` the name of its list."""

    case: str
    split: str
    path: Path
    sentences: list[str]
    categories: list[str | None]


def read_entries(path: Path) -> list[FindingCase]:
    """Empty if there is no such file, or it is another kind of `dataset.json`."""
    described = records.read_object(path)
    entries = []
    for split, listed in described.items():
        for one in listed if isinstance(listed, list) else ():
            if isinstance(one, dict) and isinstance(findings := one.get("findings"), dict) and findings:
                numbers = list(map(str, range(len(findings))))
                if set(findings) != set(numbers) or not isinstance(name := one.get("seg_path") or one.get("name"), str):
                    raise InputError(f'{path}: an entry of {split!r} needs a "seg_path", and findings numbered from 0.')
                masks = next(filter(Path.is_file, _places(path.parent, Path(name))), path.parent / name)
                categories = [(one.get("categories") or {}).get(number) for number in numbers]
                entries.append(
                    FindingCase(split_name(masks)[0], split, masks, [str(findings[at]) for at in numbers], categories)
                )
    return entries


def finding_volumes(path: Path, count: int, shape: Sequence[int] | None = None) -> list[NDArray[Any]]:
    """Each finding's (slice, row, column) values. The header describes other axes, so its geometry is not used."""
    from volgrid.formats.scans.nifti import read_nifti_values

    with reading(path):
        volume = read_nifti_values(path)
    voxels = real_values(volume.voxels, volume.slope, volume.intercept)
    voxels = voxels[..., None] if voxels.ndim == 3 and count == 1 else voxels
    if voxels.shape[3:] != (count,) or (shape and voxels.shape[:3] != tuple(shape)):
        wanted = ", ".join(map(str, shape[::-1])) if shape else "i, j, k"
        raise InputError(f"{path} has the shape {volume.file_shape}. Give ({count}, {wanted}), with the finding first.")
    return [np.ascontiguousarray(voxels[..., at]) for at in range(count)]


def read_findings(path: Path, grid: Grid) -> Iterator[Volume]:
    """A mask for each finding, on its image's grid. Each instance has its own number, and all have the sentence."""
    listed = (entry for folder in path.parents[:3] for entry in read_entries(folder / "dataset.json"))
    if (entry := next((one for one in listed if one.path == path), None)) is None:
        raise InputError(f"{path}: no dataset.json above it lists its findings. Put that file back.")
    for sentence, voxels in zip(entry.sentences, finding_volumes(path, len(entry.sentences), grid.shape), strict=True):
        numbers = np.unique(voxels[voxels > 0]).astype(int).tolist() or [1]
        yield Volume(voxels, grid, FORMAT, sentences=dict.fromkeys(numbers, sentence))


def _places(folder: Path, name: Path) -> list[Path]:
    """`seg_path` may be from another machine, so its last parts are tried below the folder too."""
    return [folder / name, folder / name.parent.name / name.name, folder / "segmentations" / name.name]
