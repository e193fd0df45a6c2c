"""volgrid's items and scans in MONAI's transforms."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import numpy as np
import torch
from monai import transforms
from monai.data import MetaTensor, NibabelReader
from monai.utils import ensure_tuple

from volgrid.data.workers import batching, meta_tensors  # noqa: F401 - importing them teaches torch to collate items
from volgrid.errors import InputError
from volgrid.geometry import Boxes
from volgrid.geometry.box_mapping import moved_boxes
from volgrid.geometry.orders import to_monai
from volgrid.store import StoreLike
from volgrid.store import open as open_store
from volgrid.store.keys import checked_key
from volgrid.store.nifti import to_nifti

_BENT = "bent_by"
_BENDS = ("Rand3DElastic", "GridDistortion", "RandGridDistortion", "RandSmoothDeform")


def _signing(call: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(call)
    def signed(transform: Any, *arguments: Any, **options: Any) -> Any:
        result = call(transform, *arguments, **options)
        for image in [result.get(key) for key in transform.keys] if isinstance(result, Mapping) else [result]:
            if isinstance(image, MetaTensor):
                image.meta = {**image.meta, _BENT: type(transform).__name__}
        return result

    return signed


# These move voxels and leave no trace in the affine or in `applied_operations`, so they are made to leave one.
for _bend in (getattr(transforms, name + form) for name in _BENDS for form in ("", "d")):
    _bend.__call__ = _signing(_bend.__call__)


class FollowBoxesd:
    """Put this after the spatial transforms. It moves "boxes" to the array of "image" as that now is.

    The move is read off the `MetaTensor`'s affine, so it is right for every transform that keeps that true: crop, pad,
    flip, orientation, rotation, zoom, spacing and resize. After an elastic one it refuses. The boxes start from the
    item's "affine", which is then updated; in an item without one, from the voxels of the file or scan that was loaded.
    In the result x runs along the image's last axis. With `standard`, "box" also has them in MONAI's standard mode.
    A rotated box becomes the smallest upright box round it.
    """

    def __init__(self, boxes: str = "boxes", image: str = "image", *, standard: bool = False) -> None:
        self._boxes, self._image, self._standard = boxes, image, standard

    def __call__(self, item: Mapping[str, Any]) -> dict[str, Any]:
        image, boxes = item[self._image], item[self._boxes]
        if not hasattr(image, "affine") or image.ndim != 4:
            raise InputError(
                f"{self._image!r} must be a MetaTensor with a channel axis and three others. Pass meta_tensor=True to "
                "the dataset, or ensure_channel_first=True to LoadImaged."
            )
        if not isinstance(boxes, Boxes) or (len(boxes) and boxes.ndim != 3):
            raise InputError(f"{self._boxes!r} must be volgrid.Boxes with six corners, such as a scan's .boxes.")
        if _BENT in image.meta:
            raise InputError(f"Boxes cannot follow {image.meta[_BENT]}. Use Augment(elastic=…), which moves them too.")
        if "affine" in item:
            before = np.asarray(item["affine"])
        else:
            before = np.asarray(image.meta["original_affine"])[:, [2, 1, 0, 3]]
        now = np.array(image.peek_pending_affine().numpy(), np.float64)
        moved = moved_boxes(boxes, np.linalg.inv(now) @ before, tuple(image.peek_pending_shape()))
        result = {**item, self._boxes: moved, "affine": torch.from_numpy(now)}
        if self._standard:
            result["box"] = torch.tensor(to_monai(moved, axes="zyx"), dtype=torch.float32)
        return result


class StoreReader(NibabelReader):
    """With `LoadImaged(keys, reader=StoreReader(store))`, a key stands where a file's name did.

    The array and the affine are those that `LoadImaged` gives for the source NIfTI file: (i, j, k), not the store's
    (slice, row, column). `aligned` reads the copy on the subject's reference grid. The other arguments are
    those of `NibabelReader`. If a header contradicts itself, the affine is the one that ingest chose.
    """

    def __init__(
        self,
        store: StoreLike,
        *,
        aligned: bool = False,
        channel_dim: str | int | None = None,
        as_closest_canonical: bool = False,
        squeeze_non_spatial_dims: bool = False,
    ) -> None:
        super().__init__(channel_dim, as_closest_canonical, squeeze_non_spatial_dims)
        self._store = open_store(store)
        self._aligned = aligned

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
