"""An item's request: its frames, from a store or from the benchmark's PNG files, and its question."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import msgspec

from volgrid.asking.questions.prompting import VisibleQuestion, question_turn
from volgrid.asking.questions.records import PRESET
from volgrid.asking.turns import Evidence, Inquiry, Turn
from volgrid.disk import visible_files
from volgrid.errors import InputError
from volgrid.geometry import View
from volgrid.suites.sgmri_vqa.inference_files import read_items
from volgrid.suites.sgmri_vqa.records import SLICE_IN_ID, VOLUME_IN_ID


def questions(path: Path) -> list[VisibleQuestion]:
    shown, seen = [], set()
    for item in read_items(path):
        if not item.question or item.sample_id in seen:
            raise InputError(f"{path}: the item {item.sample_id!r} has no question, or its id repeats. Correct it.")
        seen.add(item.sample_id)
        shown += [] if item.is_repeat else [msgspec.convert(item, VisibleQuestion, from_attributes=True)]
    return shown


def turn(item: VisibleQuestion, inquiry: Inquiry) -> Turn:
    return question_turn(item, [] if "no-images" in inquiry.ablations else _evidence(item, inquiry), inquiry)


def _evidence(item: VisibleQuestion, inquiry: Inquiry) -> list[Evidence]:
    volume = item.volume_id or "".join(re.findall(VOLUME_IN_ID, item.item_id)) or item.item_id
    frame = (
        item.slice_num if item.slice_num is not None else next(map(int, re.findall(SLICE_IN_ID, item.item_id)), None)
    )
    if frame is None and not item.is_volume and not (item.view and inquiry.store):
        raise InputError("It is about one image, and does not say which. Give it a slice_num.")
    if inquiry.images and not inquiry.store:
        names = _image_files(inquiry.images).get(volume, {})
        wanted: Sequence[int] = range(1, max(names, default=1) + 1) if item.is_volume else [frame or 0]
        if missing := [number for number in wanted if number not in names]:
            raise InputError(f"{inquiry.images} has no {volume}_slice_{missing[0]:03}.png. Render or copy it there.")
        return [inquiry.image(names[number]) for number in wanted]
    if (key := inquiry.scans.key(item.key or volume)) is None:
        raise InputError(f"{inquiry.store} has no scan {item.key or volume!r}. Ingest it.")
    if item.view:
        view = View.from_dict(item.view)
        return [inquiry.volume(key, view) if view.array else inquiry.frames(key, view)]
    view = inquiry.scans.view(key, PRESET)
    return [inquiry.frames(key, view if item.is_volume else view.replace(slices=[(frame or 0) - 1]))]


@lru_cache(maxsize=1)
def _listed(folder: Path, changed: int) -> dict[str, dict[int, str]]:
    files: dict[str, dict[int, str]] = {}
    for path in visible_files(folder, "*_slice_*.png"):
        if match := re.fullmatch(r"(.+)_slice_(\d+)", path.stem):
            files.setdefault(match[1], {})[int(match[2])] = path.relative_to(folder).as_posix()
    return files


def _image_files(folder: Path) -> dict[str, dict[int, str]]:
    """Each volume's files by frame."""
    return _listed(folder, folder.stat().st_mtime_ns)
