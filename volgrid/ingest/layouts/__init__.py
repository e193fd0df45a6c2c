"""Names scans by the way that their folders and files are laid out. The first layout that knows a file names it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from volgrid.formats.scans.suffixes import split_name, without_companions
from volgrid.ingest.columns import MetadataColumns
from volgrid.ingest.layouts import plain, slices
from volgrid.ingest.layouts.arrays import name_arrays
from volgrid.ingest.layouts.bids import Bids
from volgrid.ingest.layouts.brats import name_brats
from volgrid.ingest.layouts.case_names import cases_by_name
from volgrid.ingest.layouts.decathlon import Decathlon
from volgrid.ingest.layouts.mr_rate import MrRate
from volgrid.ingest.layouts.picai import name_picai
from volgrid.ingest.layouts.rexgrounding import RexGrounding
from volgrid.ingest.layouts.shared_names import of_one_site, with_sources_apart, with_splits_apart
from volgrid.ingest.options import ReadingKeywords
from volgrid.ingest.plan import FoundScan, Report

Layout = Callable[[Path, str, str], FoundScan | None]  # a file's path, its name without the suffix, and its format


def name_files(
    root: Path,
    files: Sequence[Path],
    report: Report,
    columns: MetadataColumns | None,
    reading: ReadingKeywords,
    *,
    find_cases: bool,
) -> list[FoundScan]:
    """Without `columns` for its tables, only a file's own name is looked at, for a caller that has the key already.

    With `find_cases`, a plain folder of numbered files may be taken for many patients.
    """
    layouts: list[Layout] = []
    if columns:
        layouts = [Bids(columns), Decathlon(), RexGrounding(), MrRate(), name_brats, name_picai]
    known, unnamed, scan_files = [], [], without_companions(files)
    for path in sorted(set(files) - set(scan_files)):
        report.notes.append(f"{path}: passed over, since a scan of the same name lies beside it.")
    for path in scan_files:
        stem, format_ = split_name(path)
        assert format_ is not None
        if found := next(filter(None, (layout(path, stem, format_) for layout in layouts)), None):
            known.append(found)
        else:
            unnamed.append(path)
    if known and (strays := {path for path in unnamed if split_name(path)[1] == "picture"}):
        report.notes.append(f"{root}: {len(strays)} pictures outside the {known[0].layout} layout were passed over.")
        unnamed = [path for path in unnamed if path not in strays]
    stacks, unnamed = slices.name_slices(root, unnamed, reading, report)
    named = cases_by_name(root, unnamed) if find_cases else {}
    others, unnamed = name_arrays(root, unnamed, named, report)
    others += [plain.name_plain(root, path, split_name(path)[0], named.get(path)) for path in unnamed]
    others = plain.beside_their_images(with_splits_apart(root, others))
    unknown = with_sources_apart(root, stacks + others, report)

    def linked(found: list[FoundScan]) -> list[FoundScan]:
        return plain.link_masks([one for scan in found for one in slices.by_channel(scan, reading.channels)])

    return linked(of_one_site(root, known, report)) + linked(unknown)
