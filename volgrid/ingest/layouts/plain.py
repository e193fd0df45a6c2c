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
    in_mask_folder = path.parent.name.lower() in ("masks", "labels", "segmentations")
    return Found(key, format_, (path,), "folders", "mask" if in_mask_folder else kind_by_name(stem))


def link_masks(found: list[Found]) -> list[Found]:
    """Where a layout says that a mask belongs to its whole case, link it to the case's first image."""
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
