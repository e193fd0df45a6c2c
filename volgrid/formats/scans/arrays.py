"""Arrays in HDF5, .npy and .npz files. They have no orientation and no spacing, and a file may hold several.

An array is a scan if it has three or four axes, or two of at least 8. Of four, the first holds the channels, unless the
last is shorter than that and at most 8 long. With `--key` or a manifest, the key's sequence names the array.
"""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.formats.scans.fastmri import is_fastmri, read_fastmri
from volgrid.formats.scans.volume import ReadOptions, Volume, check_size, reading
from volgrid.geometry import Grid

_LEAST_SIDE = 8  # a smaller matrix is an affine or a list of boxes
_MOST_TRAILING_CHANNELS = 8
_USUAL_NAMES = {
    "image": ("image", "img", "imgs", "data", "volume", "raw"),
    "mask": ("label", "labels", "mask", "seg", "segmentation", "gt", "gts"),
    "prediction": ("pred", "preds", "prediction", "output", "seg", "segs", "segmentation", "probabilities"),
}
_FORMATS = {".npy": "NumPy", ".npz": "NumPy"}


class ArrayHeader(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def is_a_scan(self) -> bool:
        if self.dtype.kind not in "biufc":
            return False
        return min(self.shape) >= _LEAST_SIDE if len(self.shape) == 2 else len(self.shape) in (3, 4)


def array_headers(path: Path) -> dict[str, ArrayHeader]:
    """By name, without reading a voxel. The one array of a .npy file is called ""."""
    with reading(path):
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return {"": _npy_header(file)}
        if path.suffix.lower() == ".npz":
            return _npz_headers(path)
        return _hdf5_headers(path)


def read_arrays(paths: Sequence[Path], options: ReadOptions, *, mask: bool) -> Volume:
    """The array that the options name, or else the file's own scan. Several files hold one slice each, in order."""
    if (name := options.array) is None:
        headers = array_headers(paths[0])
        if is_fastmri(headers):
            return read_fastmri(paths[0])
        name = _own_scan(paths[0], headers, "prediction" if options.is_prediction else "mask" if mask else "image")
    first = _array(paths[0], name, copies=len(paths))
    slices = [first]
    for path in paths[1:]:
        slices.append(array := _array(path, name))
        if array.shape != first.shape or array.ndim != 2:
            raise InputError(
                f"{path}: it has the shape {array.shape} and {paths[0].name} has {first.shape}, so they are not slices "
                "of one scan. Name each file in a manifest."
            )
    voxels = np.stack(slices) if first.ndim == 2 else first
    if voxels.ndim == 4 and voxels.shape[-1] < min(len(voxels), _MOST_TRAILING_CHANNELS + 1):
        voxels = np.moveaxis(voxels, -1, 0)
    if voxels.ndim == 4 and len(voxels) == 1:
        voxels = voxels[0]
    return Volume(voxels, Grid.unoriented(voxels.shape[-3:]), _FORMATS.get(paths[0].suffix.lower(), "HDF5"))


def _own_scan(path: Path, headers: Mapping[str, ArrayHeader], role: str) -> str:
    """The name of the file's one scan, or else of the one that has a usual name for that role."""
    names = [name for name, header in headers.items() if header.is_a_scan]
    chosen = names if len(names) == 1 else [name for name in names if name.lower() in _USUAL_NAMES[role]]
    if not chosen and role == "prediction":  # it may be called anything, if only the image is beside it
        chosen = [name for name in names if name.lower() not in _USUAL_NAMES["image"]]
    if len(chosen) != 1:
        raise InputError(
            f"{path}: it does not hold exactly one {role}, among {', '.join(names) or 'none'}. "
            "Ingest it, which makes a scan of each array."
        )
    return chosen[0]


def _array(path: Path, name: str, copies: int = 1) -> NDArray[Any]:
    """`copies` is how many of its size must fit the limit."""
    header = array_headers(path).get(name)
    if header is None or not header.is_a_scan:
        raise InputError(f"{path}: it has no array {name!r} of numbers with 2 to 4 axes. Save the scan as one.")
    check_size(path, header.shape, header.dtype.itemsize * copies)
    with reading(path):
        if path.suffix.lower() == ".npy":
            return np.asarray(np.load(path, allow_pickle=False))
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                return np.asarray(arrays[name])
        import h5py

        with h5py.File(path, "r") as file:
            return np.asarray(file[name][()])


def _npy_header(file: IO[bytes]) -> ArrayHeader:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    return ArrayHeader(shape, dtype)


def _npz_headers(path: Path) -> dict[str, ArrayHeader]:
    headers = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                headers[member.removesuffix(".npy")] = _npy_header(file)
    return headers


def _hdf5_headers(path: Path) -> dict[str, ArrayHeader]:
    import h5py

    headers = {}

    def add(name: str, node: Any) -> None:
        # An external or a virtual dataset would have volgrid read whatever other file it names.
        if isinstance(node, h5py.Dataset) and not (node.external or node.is_virtual):
            headers[name] = ArrayHeader(node.shape or (), node.dtype)

    with h5py.File(path, "r") as file:
        file.visititems(add)
    return headers
