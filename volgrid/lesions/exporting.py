"""Boxes out of a store: as a table, or as COCO on rendered frames, for one scan or as a cohort's data set."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from volgrid import render
from volgrid.errors import InputError
from volgrid.failures import Failures
from volgrid.formats import coco
from volgrid.geometry import View
from volgrid.lesions.outlines import UNNAMED, frame_outlines, outlines
from volgrid.lesions.sources import BoxSources, scan_named
from volgrid.lesions.tables import box_set_table, box_table
from volgrid.outputs import HIDDEN_FOLDER, replacing_file, replacing_files
from volgrid.store import Scan, Store
from volgrid.store.annotations import box_set_of
from volgrid.store.keys import natural_order, sequence_of, session_of, subject_of

_IMAGES = "images"


class ScanToExport(NamedTuple):
    """A scan to export, and where its boxes come from."""

    scan: Scan
    sources: BoxSources


def marked_scan(store: Store, scan: Scan, name: str | None) -> ScanToExport:
    """`name` is a mask, an annotated scan or a box set of the scan's session. Without it, the scan's own findings."""
    if name is None:
        sources = BoxSources.of_findings([scan])
    elif (owner := scan_named(store[session_of(scan.key)], name, [sequence_of(scan.key)])) is not None:
        sources = BoxSources.named(owner, name)
    else:
        raise InputError(f"{session_of(scan.key)} has no mask and no box set {name}. Leave it out, as with --where.")
    if not sources.reviewed:
        raise InputError(
            f"{scan.key} has no annotations. Name a mask or a box set with --boxes, or add annotations with `volgrid "
            "ingest --annotations` or --boxes-from."
        )
    return ScanToExport(scan, sources)


def table_of(store: Store, scan: Scan, name: str | None) -> pl.DataFrame:
    """A scan's own box set comes whole, with its faint boxes."""
    if name is not None and name in scan.box_sets:
        scan.box_sets[name]  # which refuses a set that was made on another grid
        return box_set_table(scan.key, name, box_set_of(scan, name))
    return box_table(scan.key, outlines(marked_scan(store, scan, name).sources, scan).boxes, scan.grid, None)


def write_scan(marked: ScanToExport, out: Path, *, force: bool) -> tuple[int, int]:
    """On the frames of a render in the same folder, or else on new ones. Gives the numbers of boxes and of frames."""
    scan = marked.scan
    if (saved := out.parent / "view.json").exists():
        view, files = coco.read_view(saved), sorted(out.parent.glob("*_[0-9][0-9][0-9]*.png"))
        if not view.grid.matches(scan.grid) or len(files) != len(view):
            raise InputError(f"{out.parent} holds other frames than one render of {scan.key}. Choose another folder.")
    else:
        view = View.of(scan.grid)
        files = render.write(scan, view, out.parent, force=force)
    boxes = frame_outlines(marked.sources, scan, view)
    frames = coco.Frames(scan.key, view, [file.name for file in files], range(1, len(files) + 1), boxes)
    with replacing_file(out, "export", force=force) as draft:
        count = coco.write_coco(draft, [frames], sorted(set(np.asarray(boxes.label).tolist())))
    return count, len(files)


def write_data_set(
    store: Store,
    scans: Sequence[ScanToExport],
    out: Path,
    splits: Mapping[str, str],
    colours: Sequence[str],
    failures: Failures,
    *,
    force: bool,
) -> dict[str, tuple[int, int, int]]:
    """`splits` has each subject's. Three `colours` are the sequences to show as red, green and blue.

    Gives each split's numbers of patients, frames and boxes. A scan that fails is in no split.
    """
    _require_room(out)
    labels = sorted({label or UNNAMED for one in scans for label in one.sources.labels}, key=natural_order)
    by_split = defaultdict[str, list[coco.Frames]](list)
    for marked in scans:
        with failures.case(marked.scan.key):
            rendered = _rendered(marked, _colour_scans(store, marked.scan, colours), out, force)
            by_split[splits[subject_of(marked.scan.key)]].append(rendered)
    counts: dict[str, tuple[int, int, int]] = {}
    if not by_split:
        return counts
    with replacing_files(out / coco.SPLITS, "export", force=force) as draft:
        for earlier in filter(coco.is_coco, sorted(draft.folder.glob("*.json"))):
            draft.remove(earlier.name)  # an old split may share patients with a new one
        for split, frames in sorted(by_split.items()):
            boxes = coco.write_coco(draft.file(f"{split}.json"), frames, labels)
            counts[split] = len({subject_of(one.key) for one in frames}), sum(len(one.ids) for one in frames), boxes
    return counts


def _require_room(out: Path) -> None:
    is_data_set = (out / _IMAGES).is_dir() and any((out / _IMAGES).glob(f"*/*/*/{HIDDEN_FOLDER}"))
    if out.exists() and not is_data_set and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not empty, and is no data set that this volgrid wrote. Give a new folder.")


def _colour_scans(store: Store, scan: Scan, colours: Sequence[str]) -> Scan | list[Scan]:
    if not colours:
        return scan
    layers = [store[f"{session_of(scan.key)}/{sequence}"] for sequence in colours]
    if stray := [one.key for one in layers if not one.placed.matches(scan.placed)]:
        raise InputError(f"{stray[0]} is not on the voxels of {scan.key}, so it cannot be a colour of its frames.")
    return layers


def _rendered(marked: ScanToExport, layers: Scan | list[Scan], out: Path, force: bool) -> coco.Frames:
    key, view = marked.scan.key, View.of(marked.scan.grid)
    files = render.write(layers, view, out / _IMAGES / key, stem=key.replace("/", "_"), force=force)
    boxes = frame_outlines(marked.sources, marked.scan, view)
    boxes = boxes.replace(label=np.array([label or UNNAMED for label in np.asarray(boxes.label)], object), score=None)
    return coco.Frames(key, view, [file.relative_to(out).as_posix() for file in files], _image_ids(key, view), boxes)


def _image_ids(key: str, view: View) -> list[int]:
    """They depend on the scan and its view, so results cannot be taken for those of another export's frames."""
    frames = (json.dumps([key, view.to_dict()["grid"], frame]).encode() for frame in range(len(view)))
    return [int.from_bytes(hashlib.sha256(frame).digest()[:6]) for frame in frames]
