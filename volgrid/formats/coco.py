"""COCO boxes on frames that volgrid rendered. The `view.json` beside the frames maps them to voxels."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from volgrid.errors import InputError
from volgrid.files import written_whole
from volgrid.formats import records
from volgrid.formats.findings import Findings
from volgrid.geometry import Boxes, View

Id = int | str


class _Image(Struct, omit_defaults=True):
    id: Id
    file_name: str
    width: int | None = None
    height: int | None = None
    key: str | None = None


class _Annotation(Struct, omit_defaults=True):
    image_id: Id
    bbox: tuple[float, float, float, float]
    category_id: Id | None = None
    score: float | None = None


class _Category(Struct):
    id: Id
    name: str


class _File(Struct):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category] = []


def is_coco(path: Path) -> bool:
    """Whether this is one JSON object with images, and not a table of records."""
    try:
        return path.suffix.lower() == ".json" and "images" in records.loads(path.read_bytes(), dict[str, msgspec.Raw])
    except (msgspec.DecodeError, ValueError):
        return False


def read_view(path: Path) -> View:
    values = records.decode(records.read_bytes(path), dict[str, Any], path)
    try:
        return View.from_dict(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _only_view(path: Path) -> View:
    """A folder's view.json is that of its last render, and would misplace boxes on the frames of any other."""
    if len(stems := {frame.stem.rpartition("_")[0] for frame in path.parent.glob("*_[0-9][0-9][0-9]*.png")}) > 1:
        raise InputError(
            f"{path.parent} holds several renders ({', '.join(sorted(stems)[:3])}), and its view.json is of only one. "
            "Render each scan into its own folder, and put the boxes beside those frames."
        )
    return read_view(path)


def read_coco(path: Path) -> Findings:
    """Each box is as thick as its frame. A scan is named by its images' `key`, or else by their folder."""
    content, views = records.decode(records.read_bytes(path), _File, path), cache(_only_view)
    frames, reviewed, grids = {}, dict[str, str](), {}
    for image in content.images:
        place, file = f"{path}, image {image.file_name!r}", Path(image.file_name.replace("\\", "/"))
        if not (saved := path.parent / file.parent / "view.json").is_file():
            raise InputError(f"{place}: {saved} is missing. Put the file beside the frames of `volgrid render`.")
        view, number = views(saved), re.search(r"(\d+)$", file.stem)
        if not (number and 1 <= int(number[1]) <= len(view)):
            raise InputError(
                f"{place}: its name does not end in a frame from 1 to {len(view)}. Keep the frames' names."
            )
        if (image.width or view.size[0], image.height or view.size[1]) != view.size:
            raise InputError(
                f"{place}: it is not {view.size[0]}×{view.size[1]}, as rendered. Annotate unscaled frames."
            )
        name = image.key or "/".join(saved.parent.parts[-3:])
        frames[image.id], grids[name] = (name, saved, int(number[1])), view.grid
        reviewed.setdefault(name, place)

    by_view = defaultdict[tuple[str, Path], list[int]](list)
    for at, one in enumerate(content.annotations):
        if one.image_id not in frames or min(one.bbox[2:]) < 0:
            raise InputError(
                f"{path}, annotation {at + 1}: its image is not listed, or its size is negative. Correct it."
            )
        by_view[frames[one.image_id][:2]].append(at)
    names, boxes = {category.id: category.name for category in content.categories}, []
    scored = all(one.score is not None for one in content.annotations)
    for (name, saved), rows in by_view.items():
        drawn = [content.annotations[at] for at in rows]
        sized = np.array([one.bbox for one in drawn])
        flat = Boxes(
            np.hstack([sized[:, :2], sized[:, :2] + sized[:, 2:]]),
            item=np.full(len(drawn), name, object),
            frame=[frames[one.image_id][2] for one in drawn],
            label=np.array([names.get(one.category_id, "") for one in drawn], object),
            score=[one.score for one in drawn] if scored else None,
        )
        boxes.append(views(saved).to_voxels(flat))
    places = [f"{path}, annotation {at + 1}" for rows in by_view.values() for at in rows]
    if not boxes:
        return Findings(path, reviewed, grids=grids)
    return Findings(path, reviewed, Boxes.concatenate(boxes), places, grids=grids, on_frames=True)


def write_coco(path: Path, key: str, view: View, frames: Sequence[Path], boxes: Boxes) -> int:
    """`boxes` are in voxels, and `frames` lie beside `path`. Returns the number of boxes on all the frames."""
    flat = view.to_frames(boxes)
    labels = [str(label) for label in np.asarray(flat.label)]
    categories = {name: number for number, name in enumerate(sorted(set(labels)), 1)}
    annotations = [
        {"id": at + 1, "image_id": int(flat.frame[at]), "category_id": categories[labels[at]], "iscrowd": 0}
        | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
        | ({} if flat.score is None else {"score": float(flat.score[at])})
        for at, (x1, y1, x2, y2) in enumerate(flat.corners.tolist())
    ]
    content = {
        "info": {"description": key},
        "images": [_Image(number, frame.name, *view.size, key) for number, frame in enumerate(frames, 1)],
        "annotations": annotations,
        "categories": [_Category(number, name) for name, number in categories.items()],
    }
    with written_whole(path) as file:
        file.write(msgspec.json.encode(content))
    return len(annotations)
