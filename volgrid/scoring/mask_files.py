"""Which file is whose reference and whose prediction, among two folders of masks.

One folder may hold both sides, if their endings tell them apart. Of an HDF5 or `.npz` file, the array with a name such
as `label` is the reference, and one such as `pred` is the prediction. Where some of a cohort's files or folders are
called masks, the images beside them are passed over. If no paths agree, cases are paired by their folders' names, by
their files' names without words such as `volume`, or by the folders of their subjects and sessions.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from volgrid.errors import InputError
from volgrid.formats import prediction_records as records
from volgrid.formats.scans import read_scan
from volgrid.formats.scans.suffixes import split_name, without_companions
from volgrid.ingest.layouts.case_names import case_name
from volgrid.ingest.layouts.words import kind_by_name, names_an_image
from volgrid.ingest.plan import session_file_name
from volgrid.outputs import HIDDEN_FOLDER
from volgrid.store.values import is_label_map

_TRUE = "seg|segmentation|labels?|mask|msk|gt|groundtruth"
_PREDICTED = "pred|prediction|detection_map"
_TRUE_ROLE = re.compile(rf"[_-]({_TRUE})$", re.IGNORECASE)
_PREDICTED_ROLE = re.compile(rf"[_-]({_PREDICTED})$", re.IGNORECASE)
_ROLE = re.compile(rf"[_-]({_TRUE}|{_PREDICTED})$", re.IGNORECASE)

Files = dict[str, str]  # by case


def files_by_case(truth: Path, answers: Path, *, case_folders: bool) -> tuple[Files, Files]:
    """The references and the predictions. Each side is a folder or one file.

    With `case_folders`, a file called "segmentation", or its folder's name and "-seg", has that folder as its case.
    """
    references = _mask_files(truth)
    predictions = _mask_files(answers)
    if truth.is_dir() and truth.resolve() == answers.resolve():
        references = [path for path in references if _TRUE_ROLE.search(_stem(path))]
        predictions = [path for path in predictions if _PREDICTED_ROLE.search(_stem(path))]
        if not (references and predictions):
            raise InputError(f"{truth} is given for both sides. End references' names in _label, and others in _pred.")
    else:
        references = _without_images(truth, references)
    true = _by_path(truth, references, case_folders)
    given = _by_path(answers, predictions, case_folders)
    if truth.is_file() and answers.is_file():
        return true, dict(zip(true, given.values(), strict=True))

    # Folders of cases seldom lie alike, so other names for the cases are tried until some agree.
    predictions_named = (given, _by_folder(predictions), _by_name(predictions))
    for one in (true, _by_folder(references), _by_name(references), _by_session(references)):
        for other in predictions_named:
            if not one.keys().isdisjoint(other):
                return one, other
    return true, given


def _mask_files(place: Path) -> list[Path]:
    if not place.exists():
        raise InputError(f"{place}: no such folder. For a sequence of a store, give --store.")
    files = without_companions(list(_scan_files(place)))
    if not files:
        raise InputError(f"{place} holds no mask in a file of its own. Ingest DICOM or slices into a store.")
    return files


def _scan_files(path: Path) -> Iterator[Path]:
    if split_name(path)[1] and ".img" not in path.suffixes:
        yield path
    elif path.is_dir():
        for inside in sorted(path.glob("[!.]*")):
            if not (inside.name == records.PROBABILITIES and (inside / HIDDEN_FOLDER).is_dir()):  # predict's own
                yield from _scan_files(inside)


def _without_images(root: Path, files: Sequence[Path]) -> list[Path]:
    """A cohort's folder has its images too. They lie beside files that are called masks, and hold no labels."""

    def folder_name(path: Path) -> str:
        return "" if root in (path, path.parent) else path.parent.name

    masks = {path for path in files if "mask" in (kind_by_name(_stem(path)), kind_by_name(folder_name(path)))}
    cases = {_case_of(path) for path in masks}
    case_folders = {path.parent for path in masks if folder_name(path)}

    def may_be_an_image(path: Path) -> bool:
        if path.parent in case_folders or _case_of(path) in cases:
            return True
        folder = folder_name(path)
        return bool(folder) and (names_an_image(folder) or not case_name(_stem(path)).case)

    by_sequence = defaultdict[str, list[Path]](list)
    for path in files:
        if masks and path not in masks and may_be_an_image(path):
            by_sequence[case_name(_stem(path)).sequence].append(path)
    images = set()
    for alike in by_sequence.values():
        if not _holds_labels(alike[0]):  # one file is read for all of its sequence
            images.update(alike)
    return [path for path in files if path not in images]


def _holds_labels(path: Path) -> bool:
    try:
        return is_label_map(read_scan(split_name(path)[1] or "", [path]).voxels)
    except InputError:  # then only its name tells
        return False


def _by_path(root: Path, files: Sequence[Path], case_folders: bool) -> Files:
    """By the path within the folder, without the file's suffix and an ending such as `_seg`."""
    own = [path for path in files if case_folders and _stem(path) in ("segmentation", f"{path.parent.name}-seg")]
    found: Files = {}
    for path in own or files:
        folder = Path() if path == root else path.parent.relative_to(root)
        name = path.parent.name if own else (folder / _without_role(path)).as_posix()
        other = found.setdefault(name, str(path))
        if other != str(path):
            raise InputError(f"{other} and {path} are both the case {name!r}. Keep one in the folder.")
    return found


def _by_folder(files: Sequence[Path]) -> Files:
    """As in `CASE/mri.h5`. Empty unless each file has a folder of its own."""
    found = {path.parent.name: str(path) for path in files}
    return found if len(found) == len(files) > 1 else {}


def _by_name(files: Sequence[Path]) -> Files:
    """As in `segmentation-7.nii`, whatever the folder. Empty unless each file is another case."""
    found = {_case_of(path): str(path) for path in files}
    return found if len(found) == len(files) else {}


def _by_session(files: Sequence[Path]) -> Files:
    """As in `SUBJECT/SESSION/mask.nii.gz`, which an export writes. Empty unless each file is another session."""
    found = {session_file_name(path.parent.parent.name, path.parent.name): str(path) for path in files}
    return found if len(found) == len(files) else {}


def _case_of(path: Path) -> str:
    return case_name(_without_role(path)).case or _without_role(path)


def _without_role(path: Path) -> str:
    return _ROLE.sub("", _stem(path)) or _stem(path)


def _stem(path: Path) -> str:
    return split_name(path)[0]
