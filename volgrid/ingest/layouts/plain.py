"""Files in no known layout, named by their folders; and fastMRI files, each of which is a subject."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from volgrid.formats.scans import split_name
from volgrid.ingest.layouts.words import kind_by_name, modality_of, namesake
from volgrid.ingest.plan import ONLY_SESSION, Found, make_key


def fastmri_key(stem: str) -> str:
    return make_key(stem, ONLY_SESSION, "rss")


def name_plain(root: Path, path: Path) -> Found:
    """The first folder below the root is the subject, and the rest are the session."""
    stem, format_ = split_name(path)
    assert format_ is not None
    if format_ == "fastmri":
        return Found(fastmri_key(stem), format_, (path,), "fastMRI")
    subject, *session = path.relative_to(root).parts[:-1] or [root.name]
    key = make_key(subject, "_".join(session) or ONLY_SESSION, stem)
    if _in_mask_folder(path):
        return Found(key, format_, (path,), "folders", "mask")
    modality = None if format_ == "picture" else modality_of(stem)
    return Found(key, format_, (path,), "folders", kind_by_name(stem), modality=modality, guessed=format_ != "picture")


def beside_their_images(found: list[Found]) -> list[Found]:
    """A folder of masks beside an image, as TotalSegmentator writes it, joins that session. Each file is an organ."""
    sessions = {scan.paths[0].parent: scan.key.rpartition("/")[0] for scan in found if scan.kind == "image"}
    taken, moved = {scan.key for scan in found}, []
    for scan in found:
        session, organ = sessions.get(scan.paths[0].parent.parent), scan.key.rpartition("/")[2]
        if session and _in_mask_folder(scan.paths[0]) and f"{session}/{organ}" not in taken:
            named = None if kind_by_name(organ) == "mask" else organ
            scan = replace(scan, key=f"{session}/{organ}", layout="organ files", organ=named)
        moved.append(scan)
    return moved


def _in_mask_folder(path: Path) -> bool:
    return path.parent.name.lower() in ("masks", "labels", "segmentations")


def link_masks(found: list[Found]) -> list[Found]:
    """Links a mask to its session's only image, to the one that it is named after, or to the first if it is of all."""
    images = defaultdict[str, list[str]](list)
    for scan in found:
        if scan.kind == "image":
            images[scan.key.rpartition("/")[0]].append(scan.key)
    linked = []
    for scan in found:
        siblings = images[scan.key.rpartition("/")[0]]
        whole_case = scan.layout in ("Decathlon", "nnU-Net", "BraTS") or len(siblings) == 1
        image = siblings[0] if siblings and whole_case else namesake(scan.key, siblings)
        linked.append(replace(scan, mask_of=image) if scan.kind == "mask" and scan.mask_of is None else scan)
    return linked
