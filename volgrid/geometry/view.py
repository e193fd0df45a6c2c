"""How a scan's slices became frames, and the way back."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, dataclass, fields, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from volgrid.errors import InputError
from volgrid.geometry import box_mapping, display, frame_masks
from volgrid.geometry.boxes import Boxes
from volgrid.geometry.grid import Grid, plane_across
from volgrid.geometry.window import Window

MAX_SIDE = 16_384
_VERSION = 1

WindowLike = Window | str | tuple[float, float]


@dataclass(frozen=True, slots=True)
class ArrayRule:
    """How a model's array is filled. The stored voxels in `region` give the array's in `covered`, each as a start
    and a stop along every axis. The window's ends become `low` and `high`, and the rest of the array is `fill`.

    With `clip_first`, values are cut to the window before they are interpolated, and otherwise after.
    """

    region: tuple[tuple[int, ...], ...]
    covered: tuple[tuple[int, ...], ...]
    low: float
    high: float
    fill: float
    channels: int
    nearest: bool
    clip_first: bool

    def __post_init__(self) -> None:
        for name in ("region", "covered"):
            object.__setattr__(self, name, tuple(_whole(name, span) for span in getattr(self, name)))
        if not (-math.inf < self.low < self.high < math.inf and math.isfinite(self.fill) and 1 <= self.channels <= 16):
            raise InputError("An array needs a finite fill, levels from a low to a higher one, and 1 to 16 channels.")

    def fits(self, stored: Grid, array: Grid | None) -> bool:
        spans, lengths = (*self.region, *self.covered), (*stored.shape, *(array.shape if array else ()))
        return len(spans) == len(lengths) == 6 and all(
            len(span) == 2 and 0 <= span[0] < span[1] <= length for span, length in zip(spans, lengths, strict=True)
        )


@dataclass(frozen=True, slots=True, repr=False)
class View:
    """The steps from voxels to frames, in the order of the fields. Make one with `View.of`.

    `len(view)` is the number of frames, and frame f shows slice `slices[f - 1]` of array axis `axes[0]`.
    """

    grid: Grid
    plane: str | None
    """Axial, coronal, sagittal or oblique; None without an orientation."""
    resliced: Grid | None
    """For an oblique plane, the grid that the scan is interpolated on first. The fields below then refer to it."""
    axes: tuple[int, ...]
    """The array axes along which frames, rows and columns run."""
    slices: tuple[int, ...]
    slab: int
    """Each frame is the maximum over this many slices round its own."""
    flips: tuple[bool, ...]
    """Whether rows, and whether columns, run against their array axis."""
    crop: tuple[int, ...]
    """The x1, y1, x2, y2 kept of the flipped slice, in its voxels."""
    resized: tuple[int, ...]
    """The width and height that the crop is stretched to."""
    padding: tuple[int, ...]
    """Black pixels added at the left, top, right and bottom."""
    windows: tuple[Window, ...]
    """One for grey, or one each for red, green and blue."""
    array: ArrayRule | None = None
    """Set for a model that reads the whole of `resliced` as one array: how that array is filled."""

    def __post_init__(self) -> None:
        for name in ("axes", "slices", "crop", "resized", "padding"):
            object.__setattr__(self, name, _whole(name, getattr(self, name)))
        object.__setattr__(self, "slab", _whole("slab", [self.slab])[0])
        object.__setattr__(self, "flips", tuple(map(bool, self.flips)))
        object.__setattr__(self, "windows", tuple(map(Window.of, self.windows)))
        if sorted(self.axes) != [0, 1, 2] or len(self.flips) != 2:
            raise InputError(f"A view has axes 0, 1 and 2 in some order and two flips, not {self.axes}, {self.flips}.")
        depth, height, width = self.shape
        if not self.slices or len(set(self.slices)) < len(self.slices):
            raise InputError("A view shows at least one slice, and none twice. Check the slices asked for.")
        if stray := [index for index in self.slices if not 0 <= index < depth]:
            raise InputError(f"Slice {stray[0]} is outside the scan, which has slices 0 to {depth - 1} in this plane.")
        if not 1 <= self.slab <= 2 * depth:
            raise InputError(f"A slab is 1 to {2 * depth} slices thick in this plane, not {self.slab}.")
        _check_crop(self.crop, width, height)
        if len(self.resized) != 2 or len(self.padding) != 4 or min(self.resized) < 1 or min(self.padding) < 0:
            raise InputError(f"A picture of {self.resized} pixels, padded by {self.padding}, cannot be drawn.")
        if max(self.size) > MAX_SIDE:
            raise InputError(
                f"Frames of {self.size} pixels pass the limit of {MAX_SIDE:,} a side. Give a smaller size."
            )
        if self.array and not self.array.fits(self.grid, self.resliced):
            raise InputError("This view's array does not fit its grids. Make the view again with render.preset.")
        if len(self.windows) not in (1, 3):
            raise InputError(f"Give one window for grey or three for RGB, not {len(self.windows)}.")

    @classmethod
    def of(
        cls,
        grid: Grid,
        plane: str | Sequence[float] | None = None,
        size: int | tuple[int, int] | None = None,
        slices: int | slice | Iterable[int] | None = None,
        *,
        window: WindowLike | Sequence[WindowLike] = "volume",
        slab: int = 1,
        crop: tuple[int, int, int, int] | None = None,
        pad: bool = True,
    ) -> "View":
        """Radiological display with square pixels. Frames run towards superior, anterior or the patient's right.

        `plane` is a name, or the RAS normal of an oblique plane; by default it is the acquired one. The picture
        is scaled to fit `size`, one side or (width, height), and padded to it unless `pad` is false. `slices` is
        how many to spread evenly, a `slice` of the array's indices, or indices in the order to show them.
        """
        resliced = None
        axes: tuple[int, ...] = (0, 1, 2)
        against: tuple[bool, ...] = (False, False, False)
        name = grid.plane if plane is None else plane if isinstance(plane, str) else "oblique"
        if plane is not None and not isinstance(plane, str):
            resliced = display.oblique_grid(grid, plane)
        elif name is not None:
            axes, against = display.arrangement(grid, name)
        source = resliced or grid
        depth, height, width = (source.shape[axis] for axis in axes)
        kept = (0, 0, width, height) if crop is None else _whole("crop", crop)
        _check_crop(kept, width, height)
        spacing = source.spacing_mm[[axes[2], axes[1]]]
        resized, padding = _fit(np.subtract(kept[2:], kept[:2]) * spacing / spacing.min(), size, pad)
        chosen = _choose(slices, depth, against[0])
        return cls(grid, name, resliced, axes, chosen, slab, against[1:], kept, resized, padding, _windows(window))

    @classmethod
    def stored(cls, grid: Grid, *, window: WindowLike | Sequence[WindowLike] = "volume") -> "View":
        """The array as it lies: frame f is slice f - 1, and a pixel is a voxel."""
        depth, height, width = grid.shape
        layout = (False, False), (0, 0, width, height), (width, height), (0, 0, 0, 0)
        return cls(grid, grid.plane, None, (0, 1, 2), tuple(range(depth)), 1, *layout, _windows(window))

    @classmethod
    def along(cls, grid: Grid, axis: int) -> "View":
        """`View.of` the plane whose frames are the slices along that array axis."""
        if axis == 0 or grid.axis_codes is None:
            return cls.of(grid)
        return cls.of(grid, plane_across(grid.axis_codes[axis]))

    @property
    def shape(self) -> tuple[int, ...]:
        """The voxels along frames, rows and columns, before any are chosen or cropped."""
        return tuple((self.resliced or self.grid).shape[axis] for axis in self.axes)

    @property
    def size(self) -> tuple[int, int]:
        """A frame's width and height in pixels, with its padding."""
        left, top, right, bottom = self.padding
        return left + self.resized[0] + right, top + self.resized[1] + bottom

    @property
    def volume_size(self) -> tuple[int, int, int]:
        """The width, the height and the number of frames: the size that a dialect of 3D boxes takes."""
        return *self.size, len(self)

    @property
    def upright(self) -> "View":
        """The same frames, cut from a volume that lies on `resliced` already."""
        return self if self.resliced is None else self.replace(grid=self.resliced, resliced=None, array=None)

    @property
    def sides(self) -> display.Sides | None:
        """The patient's side at the image's left, right, top and bottom edges; None without an orientation."""
        return display.sides(self.resliced or self.grid, self.axes[1:], self.flips) if self.grid.oriented else None

    @property
    def spans(self) -> NDArray[np.int64]:
        """For each frame, the first slice in it and one past the last."""
        first = np.array(self.slices) - (self.slab - 1) // 2
        return np.clip(np.stack([first, first + self.slab], axis=1), 0, self.shape[0])

    def to_frames(self, boxes: Boxes) -> Boxes:
        """3D boxes in voxels, as a 2D box in pixels on every frame that shows part of them, by box and then frame.

        Boxes are cut to the picture, and those that no frame shows are left out. Other columns are kept.
        """
        corners = _corners(boxes, 3, "to_frames takes 3D boxes in voxels")
        if self.resliced is None:
            upright = self._flipped(corners[:, self._columns])
        else:
            vertices = box_mapping.vertices_on(self.resliced, corners, self.grid)
            upright = box_mapping.enclose(vertices)
        first, stop = box_mapping.slice_spans(upright)
        first[(upright[:, [2, 5]] == self.shape[0]).all(axis=1)] -= 1  # a flat box on the far face is inside
        order = np.argsort(self.slices)
        near, far = self.spans[order].T
        rows, at = box_mapping.expand(np.searchsorted(far, first, "right"), np.searchsorted(near, stop, "left"))
        by_frame = np.argsort(rows * len(self) + order[at], kind="stable")
        rows, at = rows[by_frame], at[by_frame]
        if self.resliced is None:
            flat = upright[:, [0, 1, 3, 4]][rows]
        else:
            flat = box_mapping.cross_sections(vertices[rows], near[at], far[at])
        inside = Boxes(flat - np.tile(self.crop[:2], 2))
        shown = ~inside.outside(self._cropped)
        pixels = inside.clip(self._cropped).corners[shown] * np.tile(self.resized, 2) / np.tile(self._cropped, 2)
        return boxes[rows[shown]].replace(corners=pixels + np.tile(self.padding[:2], 2), frame=order[at[shown]] + 1)

    def to_volume(self, boxes: Boxes) -> Boxes:
        """3D boxes in voxels, as 3D boxes in what is shown: x and y in pixels, and frame f from z = f - 1 to f.

        Boxes are cut to what is shown, and those outside it are left out. A tilted box is enclosed.
        """
        corners = _corners(boxes, 3, "to_volume takes 3D boxes in voxels")
        if self.resliced is not None:
            corners = box_mapping.enclose(box_mapping.vertices_on(self.resliced, corners, self.grid))
        upright = self._flipped(corners[:, self._columns])
        flat = (upright[:, [0, 1, 3, 4]] - np.tile(self.crop[:2], 2)) * np.tile(self.resized / self._cropped, 2)
        depths = np.sort(_along(upright[:, [2, 5]], self._frame_edges, np.arange(len(self) + 1.0)), axis=1)
        inside, extent = Boxes(np.insert(flat, [2, 4], depths, axis=1)), (*self.resized, len(self))
        shown = ~inside.outside(extent)
        return boxes[shown].replace(corners=inside.clip(extent).corners[shown] + np.tile((*self.padding[:2], 0), 2))

    def to_voxels(self, boxes: Boxes) -> Boxes:
        """2D boxes in pixels, each as a 3D box in voxels that is as thick as its frame; or the inverse of
        `to_volume`, for 3D boxes. Other columns are kept.

        Nothing is clipped, so a box in the padding lies outside the scan. A box needs no frame if there is only
        one. From an oblique plane the result encloses the tilted box.
        """
        corners = self._unrendered(boxes)
        if self.resliced is not None:
            corners = box_mapping.enclose(box_mapping.vertices_on(self.grid, corners, self.resliced))
        return boxes.replace(corners=corners, frame=None)

    def mask_to_voxels(self, masks: Any) -> NDArray[Any]:
        """Masks of (frame, height, width), as one array of the same dtype on the scan's own voxels.

        A voxel takes the value of the pixel under its centre, and a mask is as thick as its frame. Voxels that no
        frame shows are 0.
        """
        left, top, _, _ = self.padding
        width, height = self.resized
        pixels = frame_masks.checked_masks(masks, self.volume_size)[:, top : top + height, left : left + width]

        voxels = np.zeros((self.resliced or self.grid).shape, pixels.dtype)
        row_step, column_step = (-1 if flipped else 1 for flipped in self.flips)
        as_shown = voxels.transpose(self.axes)[:, ::row_step, ::column_step]  # it shares the memory of `voxels`
        x1, y1, x2, y2 = self.crop
        frame_masks.paint_slices(as_shown[:, y1:y2, x1:x2], pixels, self.spans)
        if self.resliced is None:
            return voxels

        from volgrid.geometry.resampling import resample  # it loads numba

        return resample(voxels, self.resliced, self.grid, "nearest")

    def to_mm(self, boxes: Boxes) -> Boxes:
        """What `to_voxels` takes, as 3D boxes in RAS mm. Centres are exact; on a tilted grid the corners enclose.

        Without an orientation the millimetres run along the columns, rows and slices instead.
        """
        vertices = box_mapping.vertices_mm(self._unrendered(boxes), self.resliced or self.grid)
        return boxes.replace(corners=box_mapping.enclose(vertices), frame=None)

    def to(self, *_: Any, **__: Any) -> "View":
        """The same view. Lightning calls this when it moves a batch."""
        return self

    def replace(self, **changes: Any) -> "View":
        """The same view with some fields changed."""
        return replace(self, **changes)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON. `size` and `sides` are there for readers, and follow from the rest."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        if array := values.pop("array"):
            values["array"] = asdict(array)
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()} | {
            "grid": self.grid.to_dict(),
            "resliced": self.resliced and self.resliced.to_dict(),
            "windows": [list(astuple(window)) for window in self.windows],
            "size": list(self.size),
            "sides": self.sides and self.sides._asdict(),
            "version": _VERSION,
        }

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "View":
        """The view that `to_dict` described."""
        try:
            if values["version"] != _VERSION:
                raise InputError(f"This view has version {values['version']!r}, not {_VERSION}. Upgrade volgrid.")
            parsed: dict[str, Any] = {
                "grid": Grid(**values["grid"]),
                "resliced": values["resliced"] and Grid(**values["resliced"]),
                "windows": [Window(*window) for window in values["windows"]],
                "array": ArrayRule(**values["array"]) if values.get("array") else None,
            }
            return cls(**{field.name: (values | parsed)[field.name] for field in fields(cls)})
        except (KeyError, TypeError) as error:
            raise InputError(f"This is not a saved view ({error!r}). Give the view.json of a render.") from None

    def __len__(self) -> int:
        return len(self.slices)

    def __repr__(self) -> str:
        if self.array:
            return f"View(a volume of {'×'.join(map(str, (self.array.channels, *self.shape)))})"
        return f"View({len(self)} {self.plane or 'stored'} frames of {self.size[0]}×{self.size[1]})"

    @property
    def _columns(self) -> list[int]:
        """Which of a voxel box's six corners run along the image's x, its y and the frames."""
        return [end + 2 - axis for end in (0, 3) for axis in self.axes[::-1]]

    @property
    def _cropped(self) -> NDArray[np.int64]:
        return np.subtract(self.crop[2:], self.crop[:2])

    @property
    def _frame_edges(self) -> NDArray[np.float64]:
        """Where each frame begins along the slices, and the last ends. Skipped slices go to the nearer frame."""
        middles = np.array(self.slices) + 0.5
        steps = np.diff(middles) if len(self) > 1 else np.array([float(self.slab)])
        if (steps > 0).any() and (steps < 0).any():
            raise InputError("3D boxes need frames that run one way through the scan. Show the slices in order.")
        return np.r_[middles[0] - steps[0] / 2, (middles[1:] + middles[:-1]) / 2, middles[-1] + steps[-1] / 2]

    def _flipped(self, corners: NDArray[np.float64]) -> NDArray[np.float64]:
        """Applies the flips in place. Doing so twice undoes them."""
        for low, length, flip in zip((1, 0), self.shape[1:], self.flips, strict=True):
            if flip:
                corners[:, [low, low + 3]] = length - corners[:, [low + 3, low]]
        return corners

    def _unrendered(self, boxes: Boxes) -> NDArray[np.float64]:
        """Corners in the voxels of the grid that the frames were cut from."""
        upright = boxes.corners.copy() if boxes.ndim == 3 else np.insert(boxes.corners, [2, 4], 0, axis=1)
        pixels = upright[:, [0, 1, 3, 4]] - np.tile(self.padding[:2], 2)
        upright[:, [0, 1, 3, 4]] = pixels * np.tile(self._cropped, 2) / np.tile(self.resized, 2)
        upright[:, [0, 1, 3, 4]] += np.tile(self.crop[:2], 2)
        if boxes.ndim == 3:
            upright[:, [2, 5]] = np.sort(_along(upright[:, [2, 5]], np.arange(len(self) + 1.0), self._frame_edges))
        else:
            upright[:, [2, 5]] = self.spans[self._checked_frames(boxes) - 1]
        return self._flipped(upright)[:, np.argsort(self._columns)]

    def _checked_frames(self, boxes: Boxes) -> NDArray[np.int64]:
        frames = np.maximum(boxes.frame, 1) if len(self) == 1 else boxes.frame
        if (stray := np.flatnonzero((frames < 1) | (frames > len(self)))).size:
            raise InputError(
                f"Box {stray[0]} has frame {frames[stray[0]]}, but this view has frames 1 to {len(self)}. "
                "Leave such boxes out, or use the view that the frames were rendered with."
            )
        return frames


def _along(values: NDArray[np.float64], marks: NDArray[np.float64], others: NDArray[np.float64]) -> NDArray[np.float64]:
    """Piecewise linear from one scale's `marks` to the other's, and straight on past both ends."""
    if marks[0] > marks[-1]:
        marks, others = marks[::-1], others[::-1]
    at = np.clip(np.searchsorted(marks, values) - 1, 0, len(marks) - 2)
    return others[at] + (values - marks[at]) * (np.diff(others) / np.diff(marks))[at]


def _corners(boxes: Boxes, ndim: int, wanted: str) -> NDArray[np.float64]:
    if len(boxes) and boxes.ndim != ndim:
        raise InputError(f"{wanted}, but these are {boxes.ndim}D.")
    return boxes.corners.reshape(len(boxes), 2 * ndim)


def _whole(name: str, values: Iterable[Any]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise InputError(f"A view's {name} must be in whole numbers, not {values!r}.") from None


def _check_crop(crop: tuple[int, ...], width: int, height: int) -> None:
    if len(crop) != 4 or not (0 <= crop[0] < crop[2] <= width and 0 <= crop[1] < crop[3] <= height):
        raise InputError(f"The crop {crop} is not an x1, y1, x2, y2 inside the slice of {width}×{height} voxels.")


def _windows(window: Any) -> tuple[Window, ...]:
    single = isinstance(window, Window | str) or (len(window) == 2 and isinstance(window[0], Real))
    return tuple(map(Window.of, [window] if single else window))


def _choose(slices: int | slice | Iterable[int] | None, depth: int, backwards: bool) -> tuple[int, ...]:
    shown = range(depth)[:: -1 if backwards else 1]
    if slices is None:
        return tuple(shown)
    if isinstance(slices, slice):
        return tuple(sorted(range(depth)[slices], reverse=backwards))
    if isinstance(slices, Iterable):
        return tuple(slices)
    count = min(_whole("number of slices", [slices])[0], depth)
    return tuple(shown[(2 * part + 1) * depth // (2 * count)] for part in range(count))  # the middle of each part


def _fit(
    natural: NDArray[np.float64], size: int | tuple[int, int] | None, pad: bool
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The resized width and height, and the padding that centres them."""
    if size is None:
        return tuple(np.rint(natural).astype(int)), (0, 0, 0, 0)
    frame = _whole("size", size if isinstance(size, Iterable) else (size, size))
    if len(frame) != 2 or not 1 <= min(frame) <= max(frame) <= MAX_SIDE:
        raise InputError(f"A size is one side or (width, height), from 1 to {MAX_SIDE:,} pixels, not {size}.")
    resized = np.maximum(np.rint(natural * (frame / natural).min()), 1).astype(int)
    spare = (frame - resized) * pad
    return tuple(resized), (*(spare // 2), *(spare - spare // 2))
