"""A question's frames: rendered from a store, or read from PNG files as `render --preset sgmri-vqa` names them."""

import re
from functools import lru_cache
from pathlib import Path

from volgrid.asking.prompt import Array, Picture
from volgrid.asking.questions.prompting import VisibleQuestion
from volgrid.asking.questions.records import PRESET
from volgrid.asking.questions.series import series_caption
from volgrid.asking.turns import Evidence, Inquiry
from volgrid.disk import visible_files
from volgrid.errors import InputError
from volgrid.geometry import View


def question_evidence(item: VisibleQuestion, inquiry: Inquiry) -> list[Evidence]:
    if item.prior or item.sequences:
        return _several_series(item, inquiry)
    has_own_view = bool(item.view and inquiry.store)
    if item.slice_num is None and not item.is_volume and not has_own_view:
        raise InputError("It is about one image, and does not say which. Give it a slice_num.")
    if inquiry.images and not inquiry.store:
        return _from_files(item, inquiry, inquiry.images)
    return [_from_store(item, inquiry)]


def _several_series(item: VisibleQuestion, inquiry: Inquiry) -> list[Evidence]:
    from volgrid import render
    from volgrid.render.series import seen_through

    if inquiry.store is None:
        raise InputError("It shows several series, which are rendered from their scans. Give the store with --store.")
    view = View.from_dict(item.view or {})
    store = inquiry.scans.store
    shown = store[_stored_key(item.key or item.volume_id, inquiry)]
    evidence = []
    for series in item.series:
        source, own_view = seen_through(view, shown, store[_stored_key(series.key, inquiry)])
        label = series_caption(series, item.days)
        if view.array:
            evidence.append(Evidence([], label, series.key, view, array=Array(render.volume(source, own_view))))
        else:
            evidence.append(Evidence(list(map(Picture, render.frames(source, own_view))), label, series.key, view))
    return evidence


def _stored_key(name: str, inquiry: Inquiry) -> str:
    key = inquiry.scans.key(name)
    if key is None:
        raise InputError(f"{inquiry.store} has no scan {name!r}. Ingest it.")
    return key


def _from_store(item: VisibleQuestion, inquiry: Inquiry) -> Evidence:
    key = _stored_key(item.key or item.volume_id, inquiry)
    if item.view:
        view = View.from_dict(item.view)
        return inquiry.volume(key, view) if view.array else inquiry.frames(key, view)
    view = inquiry.scans.view(key, PRESET)
    if item.slice_num is not None and not item.is_volume:
        view = view.replace(slices=[item.slice_num - 1])
    return inquiry.frames(key, view)


def _from_files(item: VisibleQuestion, inquiry: Inquiry, folder: Path) -> list[Evidence]:
    files = _frame_files(folder, folder.stat().st_mtime_ns).get(item.volume_id, {})
    if item.is_volume:
        last = max(files, default=1)
        frames = list(range(1, last + 1))
    else:
        frames = [item.slice_num or 0]
    for frame in frames:
        if frame not in files:
            raise InputError(f"{folder} has no {item.volume_id}_slice_{frame:03}.png. Render or copy it there.")
    return [inquiry.image(files[frame]) for frame in frames]


@lru_cache(maxsize=1)
def _frame_files(folder: Path, changed_ns: int) -> dict[str, dict[int, str]]:
    """Each volume's files by frame. `changed_ns` makes the cache forget a folder that has changed."""
    files: dict[str, dict[int, str]] = {}
    for path in visible_files(folder, "*_slice_*.png"):
        if match := re.fullmatch(r"(.+)_slice_(\d+)", path.stem):
            volume_id, frame = match[1], int(match[2])
            files.setdefault(volume_id, {})[frame] = path.relative_to(folder).as_posix()
    return files
