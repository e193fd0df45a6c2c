"""Files in no known layout, named by their folders."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from volgrid.formats.scans import split_name
from volgrid.ingest.layouts.case_names import CaseName, subject_and_session, with_kind
from volgrid.ingest.layouts.splits import folders_of, names_a_site, split_of
from volgrid.ingest.layouts.words import kind_by_name, modality_of, namesake
from volgrid.ingest.plan import ONLY_SESSION, FoundScan, Report, make_key
from volgrid.store.keys import subject_of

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


def with_splits_apart(root: Path, found: list[FoundScan]) -> list[FoundScan]:
    """Where several splits use one name for a subject, each gets its split in front, as `train_1` and `test_1` do."""
    splits = [split_of(folders_of(root, scan.paths[0]).groups) for scan in found]
    by_subject = defaultdict[str, set[str]](set)
    for scan, split in zip(found, splits, strict=True):
        by_subject[subject_of(scan.key)].add(split)
    return [
        replace(scan, key=f"{split}_{scan.key}") if split and len(by_subject[subject_of(scan.key)]) > 1 else scan
        for scan, split in zip(found, splits, strict=True)
    ]


def with_sources_apart(root: Path, found: list[FoundScan], report: Report) -> list[FoundScan]:
    """Where several sites use one name for a subject, each gets its site in front.

    Under other folders, such as those of scanners or of visits, it may be one patient or several. Its scans then fail.
    """
    sources = [folders_of(root, scan.paths[0]).sources for scan in found]
    by_subject = defaultdict[str, set[tuple[str, ...]]](set)
    for scan, own in zip(found, sources, strict=True):
        by_subject[subject_of(scan.key)].add(own)
    named = []
    for scan, own in zip(found, sources, strict=True):
        subject, session, sequence = scan.key.split("/")
        places = by_subject[subject]
        if len(places) == 1:
            named.append(scan)
        elif len({tuple(filter(names_a_site, place)) for place in places}) == len(places):
            named.append(replace(scan, key=make_key("_".join([*own, subject]), session, sequence)))
        else:
            _refuse(scan, places, report)
    return named


def of_one_site(root: Path, found: list[FoundScan], report: Report) -> list[FoundScan]:
    """Refuses a name that several sites use. In layouts such as BIDS, tables refer to it, so it cannot be changed."""
    by_subject = defaultdict[str, set[tuple[str, ...]]](set)
    for scan in found:
        by_subject[subject_of(scan.key)].add(tuple(filter(names_a_site, folders_of(root, scan.paths[0]).sources)))
    kept = []
    for scan in found:
        sites = by_subject[subject_of(scan.key)] - {()}
        if len(sites) > 1:
            _refuse(scan, sites, report)
        else:
            kept.append(scan)
    return kept


def _refuse(scan: FoundScan, places: set[tuple[str, ...]], report: Report) -> None:
    folders = " and ".join(sorted("/".join(place) or "." for place in places))
    report.failed.append(
        f"{scan.paths[0]}: not stored, since {subject_of(scan.key)} is in {folders}, and may be one patient or "
        "several. List the files in a manifest, with their subjects and sessions."
    )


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
