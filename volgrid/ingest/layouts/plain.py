"""Files in no known layout, named by their folders."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from volgrid.formats.scans import split_name
from volgrid.ingest.layouts.case_names import CaseName, subject_and_session, with_kind
from volgrid.ingest.layouts.splits import folders_of
from volgrid.ingest.layouts.words import kind_by_name, modality_of, namesake
from volgrid.ingest.plan import ONLY_SESSION, FoundScan, make_key

CASE_FILES = "case files"


def fastmri_key(stem: str) -> str:
    return make_key(stem, ONLY_SESSION, "rss")


def name_plain(root: Path, path: Path, stem: str, named: CaseName | None) -> FoundScan:
    """Unless the file is `named` after its case, its first own folder is the subject, and the rest are the session."""
    format_, folders = split_name(path)[1], folders_of(root, path)
    assert format_ is not None
    if named:
        layout, sequence = CASE_FILES, named.sequence
        key = make_key(*subject_and_session(named.case), sequence)
    else:
        layout = "folders"
        sequence = with_kind(stem, folders.kind) if folders.kind else stem
        subject, *session = folders.own or folders.groups[-1:] or [root.name]
        key = make_key(subject, "_".join(session) or ONLY_SESSION, sequence)
    found = FoundScan(key, format_, (path,), layout, kind_by_name(sequence), meta=folders.meta)
    if _in_mask_folder(path):
        return replace(found, kind="mask")
    return found if format_ == "picture" else replace(found, modality=modality_of(sequence), guessed=True)


def beside_their_images(found: list[FoundScan]) -> list[FoundScan]:
    """A folder of masks beside an image, as TotalSegmentator writes it, joins that session. Each file is an organ."""
    sessions = {scan.paths[0].parent: scan.key.rpartition("/")[0] for scan in found if _is_in_a_session(scan)}
    taken, moved = {scan.key for scan in found}, []
    for scan in found:
        session, organ = sessions.get(scan.paths[0].parent.parent), scan.key.rpartition("/")[2]
        is_organ = scan.layout == "folders" and _in_mask_folder(scan.paths[0])
        if session and is_organ and f"{session}/{organ}" not in taken:
            named = None if kind_by_name(organ) == "mask" else organ
            scan = replace(scan, key=f"{session}/{organ}", layout="organ files", organ=named)
        moved.append(scan)
    return moved


def _is_in_a_session(scan: FoundScan) -> bool:
    """Whether its folder is one session's."""
    return scan.layout == "folders" and not _in_mask_folder(scan.paths[0])


def _in_mask_folder(path: Path) -> bool:
    return path.parent.name.lower() in ("masks", "labels", "segmentations", "instances")


def link_masks(found: list[FoundScan]) -> list[FoundScan]:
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
