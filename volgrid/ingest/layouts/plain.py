"""Files in no known layout, named by their folders; and fastMRI files, each of which is a subject."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from volgrid.ingest.plan import ONLY_SESSION, Found, make_key
from volgrid.store.records import Kind

_MASK_WORD = re.compile(
    r"(?<![a-z])(seg(mentations?)?|dseg|aseg|labels?|labelmap|gt|roi|truth)(?![a-z])|masks?(?![a-z])"
)


def kind_by_name(name: str) -> Kind:
    return "mask" if _MASK_WORD.search(name.lower()) else "image"


def fastmri_key(stem: str) -> str:
    return make_key(stem, ONLY_SESSION, "rss")


def name_plain(root: Path, path: Path, stem: str, format_: str) -> Found:
    """The first folder below the root is the subject, and the rest are the session."""
    if format_ == "fastmri":
        return Found(fastmri_key(stem), format_, (path,), "fastMRI")
    subject, *session = path.relative_to(root).parts[:-1] or [root.name]
    key = make_key(subject, "_".join(session) or ONLY_SESSION, stem)
    return Found(key, format_, (path,), "folders", "mask" if _in_mask_folder(path) else kind_by_name(stem))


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
    """Links a mask to its session's only image, or to the first where its layout says that it is of them all."""
    images = defaultdict[str, list[str]](list)
    for scan in found:
        if scan.kind == "image":
            images[scan.key.rpartition("/")[0]].append(scan.key)
    linked = []
    for scan in found:
        siblings = images[scan.key.rpartition("/")[0]]
        whole_case = scan.layout in ("Decathlon", "nnU-Net", "BraTS") or len(siblings) == 1
        unlinked = scan.kind == "mask" and scan.mask_of is None
        linked.append(replace(scan, mask_of=siblings[0]) if unlinked and siblings and whole_case else scan)
    return linked
