"""COCO boxes on frames that volgrid rendered. The `view.json` beside the frames maps them to voxels.

A folder with several renders is refused, because its `view.json` describes only one. Each `file_name` counts from the
COCO file's folder. A box becomes as thick as its frame, and `segmentation` is not read. The scan is the one that the
images' `key` or `--key` names, or else the only one with the view's grid.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct

from volgrid.disk import written_whole
from volgrid.errors import InputError
from volgrid.formats import records
from volgrid.formats.findings import AnnotationFile
from volgrid.geometry import Boxes, View

Id = int | str
SPLITS = "annotations"  # the folder of a data set that has a file for each split


class _CocoImage(Struct, omit_defaults=True):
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


class _CocoFile(Struct):
    images: list[_CocoImage]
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


def read_coco(path: Path) -> AnnotationFile:
    """Each box is as thick as its frame. A scan is named by its images' `key`, or else by their folder."""
    content = records.decode(records.read_bytes(path), _CocoFile, path)
    in_data_set = (
        path.parent.name == SPLITS and content.images and not (path.parent / content.images[0].file_name).exists()
    )
    return _findings(path, content, path.parent.parent if in_data_set else path.parent)


def _findings(path: Path, content: _CocoFile, root: Path) -> AnnotationFile:
    """The images' files count from `root`."""
    views = cache(_only_view)
    frames, reviewed, grids = {}, dict[str, str](), {}
    for image in content.images:
        place, file = f"{path}, image {image.file_name!r}", Path(image.file_name.replace("\\", "/"))
        if not (saved := root / file.parent / "view.json").is_file():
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
    names: dict[Id | None, str] = {category.id: category.name for category in content.categories}
    boxes = []
    scored = all(one.score is not None for one in content.annotations)
    for (name, saved), rows in by_view.items():
        drawn = [content.annotations[at] for at in rows]
        sized = np.array([one.bbox for one in drawn])
        flat = Boxes(
            np.hstack([sized[:, :2], sized[:, :2] + sized[:, 2:]]),
            item=np.full(len(drawn), name, object),
            frame=[frames[one.image_id][2] for one in drawn],
            label=np.array([names.get(one.category_id, "") for one in drawn], object),
            score=np.array([one.score for one in drawn]) if scored else None,
        )
        boxes.append(views(saved).to_voxels(flat))
    places = [f"{path}, annotation {at + 1}" for rows in by_view.values() for at in rows]
    if not boxes:
        return AnnotationFile(path, reviewed, grids=grids)
    return AnnotationFile(path, reviewed, Boxes.concatenate(boxes), places, grids=grids, on_frames=True)


def is_results(path: Path) -> bool:
    """Whether this is a detector's results: a JSON list of boxes, each with the id of its image."""
    try:
        listed = (
            records.loads(path.read_bytes(), list[dict[str, msgspec.Raw]]) if path.suffix.lower() == ".json" else None
        )
    except (msgspec.DecodeError, ValueError):
        return False
    return listed is not None and all({"image_id", "bbox"} <= one.keys() for one in listed[:1])


def read_results(path: Path, data_set: Path) -> AnnotationFile:
    """They are taken to cover each split of the exported data set that they have a box in."""
    results = records.decode(records.read_bytes(path), list[_Annotation], path)
    files = [file for file in sorted((data_set / SPLITS).glob("*.json")) if is_coco(file)]
    if not files:
        raise InputError(
            f"{path}: COCO results do not say which images they are about, and {data_set} is no data set that "
            "`volgrid export --coco` wrote. Name that one's folder with --coco."
        )
    splits = {file.stem: records.decode(records.read_bytes(file), _CocoFile, file) for file in files}
    # Some tools call an image by its file's name.
    ids = {
        name: image.id
        for one in splits.values()
        for image in one.images
        for name in (image.id, Path(image.file_name).stem)
    }
    categories = next(iter(splits.values())).categories
    numbers = {category.id for category in categories}
    for number, one in enumerate(results, 1):
        if one.image_id not in ids:
            raise InputError(f"{path}, annotation {number}: {data_set} has no image {one.image_id!r}. Check --coco.")
        if one.category_id not in numbers:
            raise InputError(
                f"{path}, annotation {number}: {data_set} has no category {one.category_id!r}. Its categories count "
                f"from 1 to {len(numbers)}; if the detector counts from 0, add 1."
            )
        one.image_id, one.score = ids[one.image_id], 1.0 if one.score is None else one.score
    found = {one.image_id for one in results}
    covered = {name for name, split in splits.items() if any(image.id in found for image in split.images)}
    if not covered:
        raise InputError(
            f"{path} holds no box, so it does not tell which split it is of. Lower the detector's threshold."
        )

    if max(max(one.bbox) for one in results) <= 1:
        raise InputError(f"{path}: its boxes are shares of the image. Give x, y, width and height in pixels.")

    def keys(names: Iterable[str]) -> frozenset[str]:
        return frozenset(image.key or "" for name in names for image in splits[name].images)

    images = [image for name in sorted(covered) for image in splits[name].images]
    findings = _findings(path, _CocoFile(images, results, categories), data_set)
    trained_on = [name for name in splits if name.lower().startswith("train")]
    return replace(
        findings, is_box_set=True, training_scans=keys(trained_on), other_scans=keys(splits.keys() - covered)
    )


class Frames(NamedTuple):
    """A scan's frames: their files' `names`, the `ids` of their images, and the 2D `boxes` on them."""

    key: str
    view: View
    names: Sequence[str]
    ids: Sequence[int]
    boxes: Boxes


def write_coco(path: Path, scans: Sequence[Frames], labels: Sequence[str]) -> int:
    """The `labels` are the categories, numbered from 1. Returns the number of boxes."""
    categories = {label: number for number, label in enumerate(labels, 1)}
    images, annotations = list[_CocoImage](), list[dict[str, Any]]()
    for key, view, names, ids, boxes in scans:
        images += [_CocoImage(number, name, *view.size, key) for number, name in zip(ids, names, strict=True)]
        for at, (x1, y1, x2, y2) in enumerate(boxes.corners.tolist()):
            annotation = {
                "id": len(annotations) + 1,
                "image_id": ids[boxes.frame[at] - 1],
                "category_id": categories[str(np.asarray(boxes.label)[at])],
                "iscrowd": 0,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": (x2 - x1) * (y2 - y1),
            }
            annotations.append(annotation if boxes.score is None else annotation | {"score": float(boxes.score[at])})
    content = {
        "info": {"description": scans[0].key if len(scans) == 1 else path.stem},
        "images": images,
        "annotations": annotations,
        "categories": [_Category(number, label) for label, number in categories.items()],
    }
    with written_whole(path) as file:
        file.write(msgspec.json.encode(content))
    return len(annotations)
