"""Items as MONAI's `MetaTensor`. Importing this makes torch's default collation keep each item's own affine."""

from typing import Any

from torch.utils.data._utils.collate import default_collate_fn_map

from volgrid.errors import require

_monai = require("monai.data", "torch")
default_collate_fn_map.setdefault(_monai.MetaTensor, _monai.utils.collate_meta_tensor_fn)


def as_meta_tensors(item: dict[str, Any]) -> dict[str, Any]:
    affine = item["affine"] if item["image"].ndim == 4 else item["affine"][:, [1, 2, 0, 3]]
    arrays = [name for name in ("image", "mask") if name in item]
    return item | {name: _monai.MetaTensor(item[name], affine=affine.clone()) for name in arrays}
