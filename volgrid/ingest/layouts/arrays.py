"""Files that hold a whole case: HDF5 or .npz with arrays such as `image` and `label`. fastMRI's are one kind."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from volgrid.errors import InputError
from volgrid.formats.scans import split_name
from volgrid.formats.scans.arrays import array_headers
from volgrid.formats.scans.fastmri import is_fastmri
from volgrid.formats.scans.volume import ReadOptions
from volgrid.ingest.layouts.case_names import CaseName, subject_and_session
from volgrid.ingest.layouts.plain import fastmri_key, name_plain
from volgrid.ingest.layouts.slices import numbering_fault
from volgrid.ingest.layouts.splits import folders_of, is_called_a_patient, split_of
from volgrid.ingest.layouts.words import kind_by_name, modality_of, names_an_image
from volgrid.ingest.plan import ONLY_SESSION, FoundScan, Report, make_key

LAYOUT = "arrays"

_SLICE = re.compile(r"(.+?)[_-]?slice[_-]?([0-9]+)", re.IGNORECASE)


def name_arrays(
    root: Path, files: Sequence[Path], named: Mapping[Path, CaseName], report: Report
) -> tuple[list[FoundScan], list[Path]]:
    """The scans in such files, and the other files. A file of one array is named as a NIfTI file would be."""
    others = [path for path in files if split_name(path)[1] != "arrays"]
    cases = _cases(root, [path for path in files if split_name(path)[1] == "arrays"], report)
    per_folder = Counter(paths[0].parent for _, paths in cases)
    scans = list[FoundScan]()
    for case, paths in cases:
        try:
            headers = array_headers(paths[0])
        except InputError as error:
            report.failed.append(str(error))
            continue
        names = [name for name, header in headers.items() if header.is_a_scan]
        if is_fastmri(headers):
            scans.append(FoundScan(fastmri_key(case), "arrays", paths, "fastMRI"))
        elif not names:
            report.notes.append(f"{paths[0]}: passed over, since it holds no array of numbers with 2 to 4 axes.")
        elif batches := [name for name in names if "/" not in name and split_of([name])]:
            report.failed.append(
                f"{paths[0]}: not stored, since {batches[0]} seems to hold a whole split. A scan is of one patient, so "
                "save each case in a file of its own."
            )
        elif len(names) == 1 and not names_an_image(names[0]):
            own = named.get(paths[0]) if len(paths) == 1 else None
            scans.append(replace(name_plain(root, paths[0], case, own), paths=paths))
        else:
            owner = _owner(root, paths[0], case, is_alone=per_folder[paths[0].parent] == 1)
            scans += [_found(root, paths, owner, name) for name in names]
    return scans, others


def _cases(root: Path, files: Sequence[Path], report: Report) -> list[tuple[str, tuple[Path, ...]]]:
    """Each case's name, with its file or with the files of its slices in order."""
    cases = list[tuple[str, tuple[Path, ...]]]()
    stacks = defaultdict[tuple[Path, str], list[tuple[int, Path]]](list)
    for path in files:
        stem = split_name(path)[0]
        if match := _SLICE.fullmatch(stem):
            stacks[path.parent, match[1]].append((int(match[2]), path))
        else:
            cases.append((stem, (path,)))

    volumes, copies = {(case, folders_of(root, paths[0]).own) for case, paths in cases}, 0
    for (_, case), numbered in stacks.items():
        numbers, paths = zip(*sorted(numbered), strict=True)
        if (case, folders_of(root, paths[0]).own) in volumes:
            copies += len(paths)
        elif fault := numbering_fault(numbers, paths):
            report.failed.append(f"{paths[0]}: not stored, since {fault}")
        else:
            cases.append((case, paths))
    if copies:
        report.notes.append(f"{root}: {copies:,} files of single slices were passed over, as their volumes are there.")
    return cases


def _owner(root: Path, path: Path, case: str, *, is_alone: bool) -> tuple[str, str]:
    """The subject and the session. A file `is_alone` in a patient's folder, and is one of many in a cohort's."""
    folders = folders_of(root, path).own
    if is_called_a_patient(case):
        return subject_and_session(case)
    if folders and is_alone:
        return folders[0], "_".join(folders[1:]) or ONLY_SESSION
    if folders and re.search(r"[0-9]", folders[0]):
        return folders[0], "_".join([*folders[1:], case])
    if is_alone and names_an_image(case) and path.parent == root:
        return root.name, ONLY_SESSION
    return subject_and_session(case)


def _found(root: Path, paths: tuple[Path, ...], owner: tuple[str, str], name: str) -> FoundScan:
    """A numbered group of an HDF5 file, as in `p7/image`, is a patient."""
    group, _, inside = name.partition("/")
    sequence = name
    if inside and re.search(r"[0-9]", group) and not names_an_image(group):
        owner, sequence = subject_and_session(group), inside
    return FoundScan(
        make_key(*owner, sequence),
        "arrays",
        paths,
        LAYOUT,
        kind_by_name(sequence),
        modality=modality_of(sequence),
        meta=folders_of(root, paths[0]).meta,
        guessed=True,
        options=ReadOptions(array=name),
    )
