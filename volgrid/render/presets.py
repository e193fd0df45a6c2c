"""Views that a benchmark or a family of models expects. A model's preset has the name of its dialect."""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any, NamedTuple

from volgrid.answers.scales import Resize
from volgrid.errors import InputError
from volgrid.geometry import Grid, View, Window
from volgrid.render.volume_presets import VOLUME_PRESETS, VolumePreset
from volgrid.render.volumes import Renderable


class _Sizes(NamedTuple):
    """A default side, and what the processor leaves alone: the sizes that its rule keeps, or squares of some sides."""

    default: int
    kept: Resize | tuple[int, ...]

    def require(self, size: tuple[int, int], name: str) -> None:
        width, height = size
        if isinstance(self.kept, Resize):
            nearest = self.kept(width, height)
            fits, rule = nearest == size, f"Give {nearest[0]}x{nearest[1]}, which it leaves alone."
        else:
            fits = width == height and width in self.kept
            rule = f"It leaves alone squares of {' or '.join(map(str, self.kept))}."
        if not fits:
            raise InputError(f"The {name} processor would resize frames of {width}×{height}. {rule}")


# 672 is a multiple of both 28 and 32, and lies inside every pixel limit that Qwen's tools set by default.
_QWEN2 = _Sizes(672, Resize())
_MEDGEMMA = _Sizes(896, (896,))
_MODELS = {
    "qwen2-vl": _QWEN2,
    "qwen2.5-vl": _QWEN2,
    "qwen3-vl": _Sizes(672, Resize(32, 65_536, 16_777_216)),
    "gemini": _Sizes(768, (768,)),
    "medgemma": _MEDGEMMA,
    "medgemma-ct": _MEDGEMMA,
    "internvl": _Sizes(448, (448,)),
    "paligemma": _Sizes(448, (224, 448, 896)),
    "glm": _Sizes(672, Resize(28, 12_544, 4_816_896)),
    "deepseek-vl2": _Sizes(384, (384,)),
    "florence-2": _Sizes(768, (768,)),
    "llava": _Sizes(336, (336,)),
}
_MEDGEMMA_CT = ((-1024, 1024), (-135, 215), (0, 80))
_MEDGEMMA_FRAMES = 85

PRESETS = ("sgmri-vqa", *_MODELS)


def preset(
    name: str | VolumePreset,
    scan: Any,
    plane: Any = None,
    size: int | tuple[int, int] | None = None,
    slices: int | slice | Iterable[int] | None = None,
    **options: Any,
) -> View:
    """The view of a scan, or of a `Grid`, that one of `PRESETS` or `VOLUME_PRESETS`, or a `VolumePreset`, asks for.

    For frames, the other arguments are those of `View.of`. For a volume they replace the preset's fields, but for
    `voxels`, which go with a `Grid`, and `volume`, which picks along a fourth axis.
    """
    grid = scan if isinstance(scan, Grid) else scan.grid
    if isinstance(name, VolumePreset) or name in VOLUME_PRESETS:
        if any(value is not None for value in (plane, size, slices)):
            raise InputError("A volume preset fixes the plane, size and slices. Leave those out.")
        return _volume_view(name if isinstance(name, VolumePreset) else VOLUME_PRESETS[name], scan, **options)
    if name == "sgmri-vqa":
        if options or any(value is not None for value in (plane, size, slices)):
            raise InputError("The sgmri-vqa preset fixes the plane, size, slices and window. Leave those out.")
        return View.stored(grid, window="peak").replace(flips=(True, False))
    if name not in _MODELS:
        raise InputError(f"There is no preset {name!r}. Choose from {', '.join((*PRESETS, *VOLUME_PRESETS))}.")
    medgemma = name.startswith("medgemma")
    if medgemma:
        ct = name == "medgemma-ct" or getattr(scan, "modality", None) == "CT"
        options.setdefault("window", _MEDGEMMA_CT if ct else Window(0, 100, "volume"))
    view = View.of(grid, plane, _MODELS[name].default if size is None else size, slices, **options)
    _MODELS[name].require(view.size, name)
    if medgemma and slices is None and len(view) > _MEDGEMMA_FRAMES:
        shares = (step / _MEDGEMMA_FRAMES for step in range(1, _MEDGEMMA_FRAMES + 1))
        return view.replace(slices=[view.slices[round(share * (len(view) - 1))] for share in shares])
    return view


def _volume_view(chosen: VolumePreset, scan: Any, voxels: Any = None, volume: int = 0, **changes: Any) -> View:
    if unknown := set(changes) - {field.name for field in fields(chosen)}:
        raise InputError(f"A volume preset has no {min(unknown)}. Leave it out.")
    if isinstance(scan, Grid) and voxels is None:
        return replace(chosen, **changes).view(scan)
    source = replace(Renderable.of(voxels), grid=scan) if isinstance(scan, Grid) else Renderable.of(scan)
    return replace(chosen, **changes).view(source, volume)


def file_stem(name: str | None, key: str) -> str:
    """How the PNG names of a scan begin under a preset. SGMRI-VQA's volume is the key's subject."""
    return f"{key.partition('/')[0]}_slice" if name == "sgmri-vqa" else "frame"
