"""An item's request: its frames, from a store or from the benchmark's PNG files, and its question."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from volgrid.answers import DIALECTS
from volgrid.chat import Picture, Prompt
from volgrid.errors import InputError
from volgrid.geometry import Boxes, View
from volgrid.suites.sgmri_vqa.files import read_items
from volgrid.suites.sgmri_vqa.records import SLICE_IN_ID, VOLUME_IN_ID
from volgrid.suites.showing import Evidence, Inquiry, Turn, lettered, view_of_pictures

_EXAMPLE = np.array([0.1, 0.2, 0.3, 0.45])


class Shown(msgspec.Struct, frozen=True):
    """There is no field for the answer, the reasoning, the labels or the boxes."""

    sample_id: str
    task: str
    question: str
    qa_type: str | None = None
    level: str | None = None
    choices: list[str] | dict[str, str] | None = None
    volume_id: str | None = None
    slice_num: int | None = None
    key: str | None = None
    view: dict[str, Any] | None = None

    @property
    def item_id(self) -> str:
        return self.sample_id


def questions(path: Path) -> list[Shown]:
    shown, seen = [], set()
    for item in read_items(path):
        if not item.question or item.sample_id in seen:
            raise InputError(f"{path}: the item {item.sample_id!r} has no question, or its id repeats. Correct it.")
        seen.add(item.sample_id)
        shown += [] if item.is_repeat else [msgspec.convert(item, Shown, from_attributes=True)]
    return shown


def turn(item: Shown, inquiry: Inquiry) -> Turn:
    is_volume, say = item.level == "volume" or (item.level is None and "_video_" in item.item_id), inquiry.wording
    evidence = [] if "no-images" in inquiry.ablations else _evidence(item, is_volume, inquiry)
    pictures = [picture for one in evidence for picture in one.pictures]
    view = evidence[0].view or view_of_pictures(pictures) if evidence else item.view and View.from_dict(item.view)
    parts: list[str | Picture] = []
    for number, picture in enumerate(pictures, start=1):
        parts += [say("frame", number=str(number)), picture] if is_volume else [picture]
    kind = "multiple_choice" if item.qa_type == "multi_choice" else item.qa_type
    form = say(kind) if kind in ("closed_ended", "single_choice", "multiple_choice") else ""
    if item.task == "localization":
        size = view.size if view else (320, 320)
        example = Boxes([np.rint(_EXAMPLE * (*size, *size))], frame=[int(is_volume)], label=["finding"])
        written = (inquiry.dialect or DIALECTS["tags"]).write(example, size)
        form = say("localization", width=str(size[0]), height=str(size[1]), example=written)
    text = say("question", question=item.question, options=_options(item), form=form)
    return Turn(Prompt(say("system"), (*parts, text)), evidence, view=view or None)


def _options(item: Shown) -> str:
    """Nothing, if the question lists them itself."""
    given = list(item.choices.values() if isinstance(item.choices, dict) else item.choices or ())
    if not given or "(A)" in item.question or item.qa_type == "closed_ended":
        return ""
    return lettered([re.sub(r"^(?:\([A-H]\)|[A-H][.):] )\s*", "", text) for text in given], "({}) {}") + "\n"


def _evidence(item: Shown, is_volume: bool, inquiry: Inquiry) -> list[Evidence]:
    volume = item.volume_id or "".join(re.findall(VOLUME_IN_ID, item.item_id)) or item.item_id
    frame = (
        item.slice_num if item.slice_num is not None else next(map(int, re.findall(SLICE_IN_ID, item.item_id)), None)
    )
    if frame is None and not is_volume and not (item.view and inquiry.store):
        raise InputError("It is about one image, and does not say which. Give it a slice_num.")
    if inquiry.images and not inquiry.store:
        names = _image_files(inquiry.images).get(volume, {})
        wanted: Sequence[int] = range(1, max(names, default=1) + 1) if is_volume else [frame or 0]
        if missing := [number for number in wanted if number not in names]:
            raise InputError(f"{inquiry.images} has no {volume}_slice_{missing[0]:03}.png. Render or copy it there.")
        return [inquiry.image(names[number]) for number in wanted]
    if (key := inquiry.scans.key(item.key or volume)) is None:
        raise InputError(f"{inquiry.store} has no scan {item.key or volume!r}. Ingest it.")
    if item.view:
        return [inquiry.frames(key, View.from_dict(item.view))]
    view = inquiry.scans.view(key, "sgmri-vqa")
    return [inquiry.frames(key, view if is_volume else view.replace(slices=[(frame or 0) - 1]))]


@lru_cache(maxsize=1)
def _listed(folder: Path, changed: int) -> dict[str, dict[int, str]]:
    files: dict[str, dict[int, str]] = {}
    for path in sorted(folder.rglob("*_slice_*.png")):
        if match := re.fullmatch(r"(.+)_slice_(\d+)", path.stem):
            files.setdefault(match[1], {})[int(match[2])] = path.relative_to(folder).as_posix()
    return files


def _image_files(folder: Path) -> dict[str, dict[int, str]]:
    """Each volume's files by frame."""
    return _listed(folder, folder.stat().st_mtime_ns)
