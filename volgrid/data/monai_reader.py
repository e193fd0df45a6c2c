"""Stored scans for MONAI's `LoadImage`."""

from typing import Any

from monai.data import NibabelReader
from monai.utils import ensure_tuple

from volgrid.data import meta_tensors  # noqa: F401 - importing it teaches torch to collate what this reads
from volgrid.data.base import StoreLike
from volgrid.store import Store, open
from volgrid.store.keys import checked_key
from volgrid.store.nifti import to_nifti


class StoreReader(NibabelReader):
    """With `LoadImaged(keys, reader=StoreReader(store))`, a key stands where a file's name did.

    The array and the affine are those that `LoadImaged` gives for the source NIfTI file: (i, j, k), not the store's
    (slice, row, column). `aligned` reads the copy on the subject's reference grid. `options` go to `NibabelReader`.
    """

    def __init__(self, store: StoreLike, *, aligned: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self._store, self._aligned = store if isinstance(store, Store) else open(store), aligned

    def verify_suffix(self, filename: Any) -> bool:
        return all(str(key) in self._store for key in ensure_tuple(filename))

    def read(self, data: Any, **kwargs: Any) -> Any:
        self.filenames = ensure_tuple(data)
        images = [self._image(checked_key(str(key), self._store.url)) for key in self.filenames]
        return images if len(images) > 1 else images[0]

    def _image(self, key: str) -> Any:
        scan = self._store[key]
        image = to_nifti(scan.aligned if self._aligned else scan, real=True)
        return type(image)(image.dataobj, image.header.get_best_affine(), image.header)
